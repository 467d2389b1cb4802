# From the repository's root: docker build -f packaging/Dockerfile -t panewise .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /job
COPY --from=build /usr/local/bin/panewise /usr/local/bin/panewise
USER 10001:10001
# The job file's folder, which also takes its checkpoint and dead letters.
WORKDIR /job
VOLUME /job
ENTRYPOINT ["panewise"]
CMD ["run", "job.toml"]
