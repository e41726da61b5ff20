# Three nodes behind Caddy on one machine. From this directory:
#
#     (umask 077; echo "KEYQUAY_CLUSTER_SECRET=$(openssl rand -hex 32)" > .env)
#     echo DOMAIN=keyquay.example.org >> .env
#     install -d -m 700 secrets && openssl rand -hex 32 | install -m 644 /dev/stdin secrets/admin-token
#     docker compose up --detach --build
#
# No admin port is published, since before Docker 28 even one on 127.0.0.1 can be reached from the
# local network. On this machine, the dashboard is at http://172.28.58.201:5853.

name: keyquay

x-settings: &settings
  KEYQUAY_CLUSTER_SECRET: ${KEYQUAY_CLUSTER_SECRET:?set it in .env to the output of openssl rand -hex 32}
  KEYQUAY_OTHER_CLUSTER_SECRET: ${KEYQUAY_OTHER_CLUSTER_SECRET:-}
  KEYQUAY_ADMIN_LISTEN: 0.0.0.0:5853
  KEYQUAY_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  KEYQUAY_PEER_LISTEN: 0.0.0.0:5850
  KEYQUAY_JOIN: node1:5850,node2:5850,node3:5850
  KEYQUAY_TRUSTED_PROXY: 172.28.58.254
  KEYQUAY_PUBLIC_URL: https://${DOMAIN:?set it in .env to the name of this machine}
  # Only node1 publishes this port.
  KEYQUAY_STUN_LISTEN: 0.0.0.0:3478
  KEYQUAY_RATE_LIMIT: "50"
  KEYQUAY_CANARY_INTERVAL: 10s
  KEYQUAY_SHUTDOWN_DELAY: 3s

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 40s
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
    networks: { default: { ipv4_address: 172.28.58.201 } }
    ports: ["3478:3478/udp"]
    volumes: ["node1:/data"]

  node2:
    <<: *node
    environment:
      <<: *settings
      KEYQUAY_ADVERTISE: node2:5850
    networks: { default: { ipv4_address: 172.28.58.202 } }
    volumes: ["node2:/data"]

  node3:
    <<: *node
    environment:
      <<: *settings
      KEYQUAY_ADVERTISE: node3:5850
    networks: { default: { ipv4_address: 172.28.58.203 } }
    volumes: ["node3:/data"]

  proxy:
    image: caddy:2-alpine
    restart: unless-stopped
    environment:
      DOMAIN: ${DOMAIN}
      NODES: 172.28.58.201:5851 172.28.58.202:5851 172.28.58.203:5851
    ports: ["80:80", "443:443", "5851:5851"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    networks:
      default:
        # Fixed, so that the nodes can trust this address and no other.
        ipv4_address: 172.28.58.254

networks:
  default:
    # Without this, Docker relays IPv6 clients itself, and they all arrive as one address.
    enable_ipv6: true
    ipam:
      config:
        - subnet: 172.28.58.0/24
        - subnet: fd58:5158:5158::/64

secrets:
  # The nodes' user has to read this file, so it is its directory that keeps others out.
  admin-token:
    file: secrets/admin-token

volumes:
  node1:
  node2:
  node3:
  certificates:
