# Three nodes behind Caddy on one machine. From this directory:
#
#     (umask 077; echo "KEYQUAY_CLUSTER_SECRET=$(openssl rand -hex 32)" > .env)
#     install -d -m 700 secrets && openssl rand -hex 32 | install -m 644 /dev/stdin secrets/admin-token
#     DOMAIN=keyquay.example.org docker compose up --detach --build

name: keyquay

x-settings: &settings
  KEYQUAY_CLUSTER_SECRET: ${KEYQUAY_CLUSTER_SECRET:?set it in .env to the output of openssl rand -hex 32}
  KEYQUAY_ADMIN_LISTEN: 0.0.0.0:5853
  KEYQUAY_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  KEYQUAY_PEER_LISTEN: 0.0.0.0:5850
  KEYQUAY_JOIN: node1:5850,node2:5850,node3:5850
  KEYQUAY_TRUSTED_PROXY: 172.28.58.254
  KEYQUAY_PUBLIC_URL: https://${DOMAIN:-localhost}
  # Only node1 publishes this port.
  KEYQUAY_STUN_LISTEN: 0.0.0.0:3478
  KEYQUAY_RATE_LIMIT: "50"
  KEYQUAY_CANARY_INTERVAL: 10s
  KEYQUAY_SHUTDOWN_DELAY: 3s

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [admin-token]

services:
  node1:
    <<: *node
    environment:
      <<: *settings
      KEYQUAY_ADVERTISE: node1:5850
    ports: ["127.0.0.1:5853:5853", "3478:3478/udp"]
    volumes: ["node1:/data"]

  node2:
    <<: *node
    environment:
      <<: *settings
      KEYQUAY_ADVERTISE: node2:5850
    ports: ["127.0.0.1:5863:5853"]
    volumes: ["node2:/data"]

  node3:
    <<: *node
    environment:
      <<: *settings
      KEYQUAY_ADVERTISE: node3:5850
    ports: ["127.0.0.1:5873:5853"]
    volumes: ["node3:/data"]

  proxy:
    image: caddy:2-alpine
    restart: unless-stopped
    environment:
      DOMAIN: ${DOMAIN:-localhost}
      NODES: node1:5851 node2:5851 node3:5851
    ports: ["80:80", "443:443", "5851:5851"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    networks:
      default:
        # Fixed, so that the nodes can trust this address and no other.
        ipv4_address: 172.28.58.254

networks:
  default:
    ipam:
      config:
        - subnet: 172.28.58.0/24

secrets:
  # The nodes' user has to read this file, so it is its directory that keeps others out.
  admin-token:
    file: secrets/admin-token

volumes:
  node1:
  node2:
  node3:
  certificates:
