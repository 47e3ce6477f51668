name: rpdask

x-build: &build
  context: ../..
  dockerfile: deploy/docker/Dockerfile
  target: rpdask

x-service: &service
  build: *build
  init: true
  volumes: ["data:/data"]

services:
  scheduler:
    <<: *service
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    # Only the dashboard. Port 8786 runs any code that it is sent, and stays unpublished.
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8787/health')"]
      interval: 5s
      start_period: 30s

  worker:
    <<: *service
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "2", --memory-limit, 4GB, --dashboard-address, "127.0.0.1:0"]
    depends_on:
      scheduler: {condition: service_healthy}
    restart: on-failure
    deploy:
      replicas: 2

  jupyter:
    <<: *service
    build:
      <<: *build
      target: jupyter
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
      DASK_TEMPORARY_DIRECTORY: /data/scratch
    ports: ["127.0.0.1:8888:8888"]
    depends_on:
      scheduler: {condition: service_healthy}

volumes:
  data:
