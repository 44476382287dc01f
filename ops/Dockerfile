# From the repository's root: docker build --file ops/Dockerfile --tag turnstream:0.3.0 .
# Unlike the slim image, this one has a C compiler.
FROM python:3.12.12-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt hatch_build.py README.md LICENSE ./
# streams/turnstream/schemas is a link to this folder.
COPY schemas schemas
COPY streams streams
RUN python -m venv /opt/turnstream
RUN /opt/turnstream/bin/pip install --no-cache-dir --constraint constraints.txt ".[msk,archive]"

FROM python:3.12.12-slim-bookworm
RUN install -d -o 10001 -g 10001 /var/lib/turnstream /var/lib/turnstream-archive
COPY --from=build /opt/turnstream /opt/turnstream
ENV PATH=/opt/turnstream/bin:$PATH
ENV TURNSTREAM_DATA_DIR=/var/lib/turnstream
# Probes and Prometheus come from outside the container.
ENV TURNSTREAM_WEB_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/turnstream
EXPOSE 6066
ENTRYPOINT ["turnstream"]
CMD ["worker"]
