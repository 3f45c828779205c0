# from: test
# task-spooler, the reference for the queue in benchmarks/speed.
apt-get update -qq
apt-get install -y -qq --no-install-recommends task-spooler
apt-get clean
