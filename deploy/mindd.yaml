# mindD for hiveD, on Postgres and S3, behind the guard. docs/deployment.md has the steps.
# Fill in the guard's public key and the S3 settings, and prepare the database with postgres.sql.

server:
  grpc:
    tcp: "0.0.0.0:7777" # Let only the guards reach this port.
  shutdown_timeout: 10s

auth:
  verifier: paseto
  paseto:
    # The guard's key and no other. With the Keeper's here, Runs could go round the guard.
    public_key_hexes:
      - GUARD_PUBLIC_KEY

# Without it all Colonies share one store, and the guard refuses to serve.
tenant_isolation: true

backends:
  - name: postgres
    driver: postgres
    options:
      dsn_env: HIVED_POSTGRES_DSN
      max_conns: 20 # For each block.
  # MinIO, or another store that is not AWS's own S3: with tenant_isolation each object key holds
  # the byte 0x1F, and AWS then fails every upload. On AWS, use this backend instead:
  #   { name: s3, driver: fs, options: { base_dir: /var/lib/mindd/artifacts } }
  # Each upload to S3 takes 528 MiB of mindD's memory while it lasts. A guard lets 8 through at
  # once, so allow 4.5 GiB for each guard, or lower its shares.uploads.
  - name: s3
    driver: s3
    options:
      endpoint: minio.example.com
      bucket: hived-memory # Create it first. mindD does not start without it.
      region: us-east-1
      use_ssl: true
      access_key_env: HIVED_S3_ACCESS_KEY
      secret_key_env: HIVED_S3_SECRET_KEY

namespaces:
  - { block: kv, name: hived, backend: postgres }
  - { block: episodic, name: hived, backend: postgres }
  - { block: lease, name: hived, backend: postgres }
  - { block: artifact, name: hived, backend: s3 }
  - block: semantic
    name: hived
    backend: postgres
    embedder:
      provider: openai
      model: text-embedding-3-small
      dimensions: 1536
      options:
        api_key_env: OPENAI_API_KEY

observability:
  tracing: { exporter: none } # Otherwise every span is printed to standard output.
  logging: { level: info, format: json }
  metrics:
    exporter: prometheus
    prometheus: { addr: ":9090" }
