# The cellar command. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/cellar:1 .
ARG GO_IMAGE=golang:1.26
# Python is here for --allow-pip, which asks pip for its index, and for the native back end.
ARG BASE_IMAGE=python:3.13-slim

FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /cellar ./cmd/cellar

FROM $BASE_IMAGE
COPY --from=build /cellar /usr/local/bin/cellar
ENV HOME=/tmp
USER 65532:65532
EXPOSE 8700
ENTRYPOINT ["cellar"]
# `docker stop` kills after ten seconds, and saving needs some of them.
CMD ["serve", "--listen=:8700", "--shutdown-grace=4s"]
