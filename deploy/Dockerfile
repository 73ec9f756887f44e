# The evenscore command, for compose.yaml. `evenscore package` builds an image with a bundle inside.
FROM python:3.12-slim
# LightGBM needs OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY . /source
ARG EXTRAS=avro,cloudevents,tracing
RUN pip install --no-cache-dir "/source[$EXTRAS]"
# The same ids as the user in a Bento's image, so that the two can write one decision log.
RUN groupadd --gid 1034 evenscore && useradd --create-home --uid 1034 --gid 1034 evenscore
# A new volume takes this folder's owner.
RUN install -d -o evenscore /data
USER 1034:1034
ENTRYPOINT ["evenscore"]
