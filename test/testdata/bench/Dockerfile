ARG BASE
FROM $BASE
COPY --chown=65532:65532 app /app
USER 65532:65532
ENTRYPOINT ["sh", "/app/restart.sh"]
