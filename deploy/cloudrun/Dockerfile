# Cellar's server, with the Python that its sandboxes run. From the repository's root:
#   docker build -f deploy/cloudrun/Dockerfile -t IMAGE .
ARG GO_IMAGE=golang:1.26
ARG BASE_IMAGE=python:3.13-slim

FROM $GO_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /cellar ./cmd/cellar

# Code can read every file of this stage, so copy no secret into it.
FROM $BASE_IMAGE
COPY deploy/sandbox/requirements.txt /tmp/
RUN pip install --no-cache-dir --only-binary :all: -r /tmp/requirements.txt
# Each sandbox starts Python anew, and the official images leave out the standard library's bytecode.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, workers=0)"
COPY --from=build /cellar /usr/local/bin/cellar
ENTRYPOINT ["cellar"]
# Cloud Run routes by host name itself, and kills the service 10 s after SIGTERM.
CMD ["serve", "--backend=cloudrun", "--listen=:8080", "--server-name=*", "--max-sandboxes=16", "--shutdown-grace=5s", "--log-format=json"]
