# `bentoml serve` and `bentoml build` use the bundle in ./bundle, or the one that EVENSCORE_BUNDLE names
# when the service starts. `evenscore package` builds a Bento for any bundle, with pinned libraries.
service: service.app:Evenscore
name: evenscore_sidecar
include:
  - /src/evenscore/
  - /service/
  - /bundle/
exclude:
  - __pycache__/
python:
  is_src_layout: true
  lock_packages: false
  packages:
    - cloudpickle
    - crc32c
    - fastexcel
    - granian
    - joblib
    - kafka-python>=3.0.13
    - lightgbm
    - lz4
    - msgspec
    - numba
    - numpy
    - pandas
    - polars
    - prometheus-client
    - psutil
    - pyarrow
    - python-snappy
    - scikit-learn
    - scipy
    - skops
    - starlette
    - threadpoolctl
    - urllib3
    - zstandard
