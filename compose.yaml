# Jaeger v2, with traces in memory: docker compose up -d
# Then set OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318, and open http://localhost:16686.
services:
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
