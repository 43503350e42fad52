FROM scratch
COPY bin/manager /manager
