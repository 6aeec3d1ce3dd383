#!/bin/sh
# Builds Cellar's server and deploys it to Cloud Run. Run it from the repository's root.
# It needs a secret named cellar-token, and a service account that can read that secret and nothing else.
set -eu
usage="usage: deploy/cloudrun/deploy.sh IMAGE REGION SERVICE_ACCOUNT"
image=${1:?$usage} region=${2:?$usage} account=${3:?$usage}

docker build --platform linux/amd64 -f deploy/cloudrun/Dockerfile -t "$image" .
docker push "$image"

# A sandbox lives in one instance's memory, so there is one instance, and it keeps its CPU between requests.
# The token is a variable, which sandboxes do not inherit; they could read a mounted secret.
# Without --use-http2, Cloud Run refuses a request over 32 MiB.
gcloud beta run deploy cellar --image "$image" --region "$region" --service-account "$account" \
	--sandbox-launcher --use-http2 --execution-environment gen2 --cpu 2 --memory 4Gi \
	--min-instances 1 --max-instances 1 --no-cpu-throttling --timeout 3600 \
	--set-secrets CELLAR_TOKEN=cellar-token:latest --allow-unauthenticated
