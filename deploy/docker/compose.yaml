# A hub and two branches. In this folder:
#   docker compose up --detach --build
#   docker compose exec hq waypost queue create orders
#   docker compose exec shop1 waypost send net.msmq://hq/private/orders "40 crates"
#   docker compose exec hq waypost receive orders --wait 10s
name: waypost

x-node: &node
  image: waypost
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s

x-branch: &branch
  <<: *node
  command: [serve, --invite, /invitations/invitation]
  depends_on:
    invite: { condition: service_completed_successfully }

services:
  hq:
    <<: *node
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
    command: [serve, --name, hq]
    ports: ["18010:18010/udp", "18010:18010/tcp"]
    volumes: ["hq:/var/lib/waypost"]

  # Writes each branch's invitation once, into a folder that only that branch mounts.
  invite:
    <<: *node
    restart: "no"
    entrypoint: [sh, -ec]
    command:
      - |
        for name in shop1 shop2; do
          mkdir -p /invitations/$$name
          test -e /invitations/$$name/invitation ||
            waypost invite $$name --via hq --out /invitations/$$name/invitation
        done
    healthcheck: { disable: true }
    depends_on:
      hq: { condition: service_healthy }
    volumes: ["hq:/var/lib/waypost", "invitations:/invitations"]

  shop1:
    <<: *branch
    volumes:
      - shop1:/var/lib/waypost
      - { type: volume, source: invitations, target: /invitations, read_only: true, volume: { subpath: shop1 } }

  shop2:
    <<: *branch
    volumes:
      - shop2:/var/lib/waypost
      - { type: volume, source: invitations, target: /invitations, read_only: true, volume: { subpath: shop2 } }

volumes:
  hq:
  shop1:
  shop2:
  invitations:
