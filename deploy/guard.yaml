# For `hived-memory guard --config guard.yaml`. docs/configuration.md lists every key.
# Fill in the Keeper's public key, mindD's address and the path of the guard's key.

server:
  grpc:
    tcp: "0.0.0.0:7778" # What the Keeper's HIVED_MEMORY_ENDPOINT points at.
    # Tokens travel in the clear without this:
    # tls:
    #   cert_file: /etc/hived-memory/tls.crt
    #   key_file: /etc/hived-memory/tls.key
  # For Cells that cannot speak gRPC:
  # http:
  #   addr: "0.0.0.0:8080"
  shutdown_timeout: 10s

auth:
  paseto:
    # The Keeper's key: the one that signs the Runs' tokens.
    public_key_hexes:
      - KEEPER_PUBLIC_KEY

upstream:
  endpoint: mindd:7777
  signing_key_file: /etc/hived-memory/guard.key

policy:
  rules:
    - name: agent-rate
      effect: rate_limit
      bucket: { rate_per_second: 1000, burst: 2000, per_tenant: true, per_agent: true }
    - name: search-size
      effect: cap
      max: { top_k: 1000, rerank_candidate_k: 1000 }

observability:
  logging: { level: info, format: json }
  metrics:
    exporter: prometheus
    prometheus: { addr: ":9091" }
