# From the repository's root: docker build -f deploy/Dockerfile -t agent-reach:0.1.0 .
FROM python:3.11-slim-bookworm AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/reach XDG_CACHE_HOME=/opt/cache
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /src
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-cache --no-dev --no-install-project
COPY . .
# etcd and the models come with the image, so that a container downloads nothing.
RUN uv sync --locked --no-cache --no-dev --no-editable \
    && /opt/reach/bin/python -m reach_stack.programs etcd \
    && /opt/reach/bin/python -m router_svc.embedding \
    && chmod -R a+rX /opt/cache

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home reach \
    && install -d -o reach -g reach /var/lib/reach
COPY --from=build /opt/reach /opt/reach
COPY --from=build /opt/cache/agent-reach/models /opt/cache/agent-reach/models
COPY --from=build /opt/cache/agent-reach/programs /opt/cache/agent-reach/programs
# The state folder lies below the volume, whose own mode Reach may not be allowed to change.
ENV PATH=/opt/reach/bin:/opt/cache/agent-reach/programs/etcd/bin:$PATH \
    XDG_CACHE_HOME=/opt/cache \
    REACH_HOME=/var/lib/reach/home
USER 10001:10001
VOLUME /var/lib/reach
EXPOSE 7470 7471 7472
ENTRYPOINT ["reach"]
CMD ["up"]
