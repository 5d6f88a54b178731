# Untested. It builds the server and the worker, without the in-process models.
#   docker build -t handoff .
#   docker run -p 8080:8080 -v ./team.yaml:/team.yaml:ro -v handoff:/data -e HANDOFF_TOKENS -e MISTRAL_API_KEY handoff
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p handoff-cli --no-default-features --features clouds,grpc,cluster

FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --create-home --home-dir /data handoff
COPY --from=build /source/target/release/handoff /usr/local/bin/handoff
USER handoff
WORKDIR /data
ENV HANDOFF_STORE=/data/runs.db
EXPOSE 8080
ENTRYPOINT ["handoff"]
CMD ["serve", "/team.yaml", "--listen", "0.0.0.0:8080"]
