# Any image with Python 3.11 or later and its venv module will do.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/gpus
COPY requirements.txt /src/
RUN /opt/gpus/bin/pip install --no-cache-dir --no-deps --requirement /src/requirements.txt
COPY pyproject.toml README.md /src/
COPY bot /src/bot
COPY handlers /src/handlers
RUN /opt/gpus/bin/pip install --no-cache-dir --no-deps /src \
    && /opt/gpus/bin/pip check \
    && /opt/gpus/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/gpus /opt/gpus
# Group 0 may write there because OpenShift runs images under an arbitrary UID in that group.
RUN install --directory --owner 65532 --group 0 --mode 0770 /var/lib/gpus
ENV PATH=/opt/gpus/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
WORKDIR /var/lib/gpus
USER 65532:0
EXPOSE 8080
ENTRYPOINT ["gpus"]
CMD ["serve"]
