# The evenscore command, for compose.yaml. `evenscore package` builds an image with a bundle inside.
FROM python:3.12-slim
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir /source && useradd --create-home evenscore
USER evenscore
ENTRYPOINT ["evenscore"]
