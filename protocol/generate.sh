#!/bin/sh
# Regenerates the Python stubs from the .proto. Generated code refuses a runtime older than its
# generator, so the generator is the oldest that pyproject.toml allows, in its own environment.
set -eu
cd "$(dirname "$0")"
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet grpcio-tools==1.66.0 mypy-protobuf==3.6.0
PATH="$tools/bin:$PATH" python -m grpc_tools.protoc -I. \
    --python_out=. --grpc_python_out=. --mypy_out=quiet:. --mypy_grpc_out=quiet:. \
    netsum_protocol/v1/controller.proto
