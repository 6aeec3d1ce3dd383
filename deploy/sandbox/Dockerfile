# A sandbox image for data analysis. It needs nothing of Cellar's, and runs as any user.
#   docker build -t REGISTRY/cellar-sandbox:1 deploy/sandbox
ARG BASE_IMAGE=python:3.13-slim
FROM $BASE_IMAGE

COPY requirements.txt /tmp/
RUN python3 -m pip install --no-cache-dir --only-binary :all: -r /tmp/requirements.txt && rm /tmp/requirements.txt
# A sandbox cannot write bytecode, and the official images leave out the standard library's.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2, workers=0)"
