# from: test
# For benchmarks/speed: task-spooler, the reference for the queue, and bubblewrap.
apt-get update -qq
apt-get install -y -qq --no-install-recommends task-spooler bubblewrap
apt-get clean
