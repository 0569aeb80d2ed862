# The context is a checkout of Primus, which MAD's run.sh looks for at this path.
ARG BASE
FROM $BASE
RUN rm -rf /workspace/Primus
COPY . /workspace/Primus
RUN pip install --no-cache-dir -r /workspace/Primus/requirements-jax.txt
