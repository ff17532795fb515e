# A whole federation on synthetic data: `docker compose up` in this folder.
# Each party has its own volume, and its own network on which it meets only the server.
name: vfl

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile, target: party}
  restart: unless-stopped
  depends_on:
    provision: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, vfl, health, --config, party.yaml]
    interval: 15s
    timeout: 10s
    start_period: 2m

services:
  # It keeps what is already there, so a second `up` finds the same keys and models.
  provision:
    <<: *confined
    build: &demo {context: .., dockerfile: deploy/Dockerfile, target: demo}
    entrypoint: [sh, -ec]
    command:
      - |
        vfl provision /srv/demo/federation.yaml --out /srv/kits
        python /srv/demo/tables.py /srv/kits
    network_mode: none
    volumes:
      - authority:/srv/authority
      - server:/srv/kits/server
      - insurer:/srv/kits/insurer
      - bank:/srv/kits/bank
      - telco:/srv/kits/telco
      - retailer:/srv/kits/retailer
      - broker:/srv/kits/broker
      - analyst:/srv/kits/analyst

  server:
    <<: *daemon
    build: {context: .., dockerfile: deploy/Dockerfile, target: server}
    command: [server, --config, party.yaml]
    volumes: ["server:/srv/vfl"]
    networks: [insurer, bank, telco, retailer, broker, analyst]

  insurer:
    <<: *daemon
    command: [label-owner, --config, party.yaml]
    volumes: ["insurer:/srv/vfl"]
    networks: [insurer]

  bank:
    <<: *daemon
    command: [client, --config, party.yaml]
    volumes: ["bank:/srv/vfl"]
    networks: [bank]

  telco:
    <<: *daemon
    command: [client, --config, party.yaml]
    volumes: ["telco:/srv/vfl"]
    networks: [telco]

  retailer:
    <<: *daemon
    command: [client, --config, party.yaml]
    volumes: ["retailer:/srv/vfl"]
    networks: [retailer]

  broker:
    <<: *daemon
    command: [client, --config, party.yaml]
    volumes: ["broker:/srv/vfl"]
    networks: [broker]

  # Trains one model and prints its metrics. The job waits for any party that is still starting.
  analyst:
    <<: *confined
    build: *demo
    command: [submit, /srv/demo/job.yaml, --config, party.yaml]
    depends_on:
      server: {condition: service_healthy}
    volumes: ["analyst:/srv/vfl"]
    networks: [analyst]

volumes:
  authority:
  server:
  insurer:
  bank:
  telco:
  retailer:
  broker:
  analyst:

networks:
  insurer: {internal: true}
  bank: {internal: true}
  telco: {internal: true}
  retailer: {internal: true}
  broker: {internal: true}
  analyst: {internal: true}
