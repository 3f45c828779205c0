"""Jobs in Java, Go, Ruby, PHP and Python."""

from scenarios.common import PYTHON, TEXT, healthy, slow_source, stuck, write


def _java(body: str) -> str:
    imports = "".join(f"import java.{each}.*;\n" for each in ("io", "net", "nio.file", "util.concurrent"))
    source = f"{imports}class Job {{ public static void main(String[] args) throws Exception {{\n{body}\n}} }}"
    return f"{write('$OUT/Job.java', source)}\njavac $OUT/Job.java"


def _go(imports: str, body: str) -> str:
    head = "package main\n" + "".join(f'import "{each}"\n' for each in imports.split())
    source = f"{head}func main() {{\n{body}\n}}"
    return f"{write('$OUT/job.go', source)}\ngo build -o $OUT/job $OUT/job.go"


_JAVA = "java -cp $OUT Job"
_COPY = "Files.copy(new URL(args[0]).openStream(), Path.of(args[1]));"
_EXPORT = """try (var out = new PrintWriter(new FileWriter(args[0]))) {
  for (int row = 0; row < 400 * Integer.parseInt(args[1]); row++) {
    out.println(row + "," + java.util.UUID.randomUUID()); if (row % 4 == 0) Thread.sleep(10);
  } }"""
_POOL = """Executors.newScheduledThreadPool(1).scheduleAtFixedRate(System::gc, 1, 1, TimeUnit.SECONDS);
System.out.println("All done");"""
_RECONNECT = """var log = java.util.logging.Logger.getLogger("client");
while (true) try { new Socket("127.0.0.1", Integer.parseInt(args[0])); } catch (IOException error) {
  log.log(java.util.logging.Level.WARNING, "Broker may not be available", error); Thread.sleep(1000); }"""
_GO_GET = """reply, _ := http.Get(os.Args[1])
file, _ := os.Create(os.Args[2])
io.Copy(file, reply.Body)"""
_GO_DIAL = """for n := 1; ; n++ {
  _, err := net.Dial("tcp", "127.0.0.1:" + os.Args[1])
  log.Printf("level=warn msg=%q try=%d err=%q", "cannot reach the registry", n, err)
  time.Sleep(time.Second)
}"""
_GO_LEASE = """for now := range time.Tick(time.Second) {
  fmt.Printf("I%s %7d leaderelection.go:248] attempting to acquire leader lease kube-system/job...\\n",
    now.Format("0102 15:04:05.000000"), os.Getpid())
}"""
_MINITEST = """
require "minitest/autorun"
describe("Order") { (ENV["STEPS"].to_i * 2).times { |n| it("totals #{n}") { sleep 0.5; assert_equal n, n + 0 } } }
"""
_RUBY_LOCK = """
require "logger"
log = Logger.new("#{ENV["OUT"]}/migrate.log")
until File.open("#{ENV["OUT"]}/lock", "a").flock(File::LOCK_EX | File::LOCK_NB)
  log.info("Another migration is running, sleeping")
  sleep 1
end
"""
_RUBY_PAGES = """
require "net/http"; require "json"
rows = (1..ENV["STEPS"].to_i).flat_map { |n| sleep 1; JSON.parse(Net::HTTP.get(URI("#{ENV["SERVER"]}/page/#{n}"))) }
puts rows.size
"""
_PHP_IMPORT = """<?php
$sum = 0; $source = fopen($argv[1], "r");
while (($row = fgetcsv($source)) !== false) $sum += strlen($row[0]);
echo "$sum\\n";
"""
_PHP_POLL = """<?php
while (json_decode(file_get_contents(getenv("SERVER") . "/pending"))->state != "done") {
  echo date("[Y-m-d H:i:s]"), " local.INFO: Export is not ready yet\\n"; sleep(1);
}
"""
_TENACITY = """
import logging, os, httpx, tenacity
logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
@tenacity.retry(wait=tenacity.wait_random(0.5, 1.5), before_sleep=tenacity.before_sleep_log(logging.root, 30))
def fetch():
    httpx.get(os.environ["SERVER"] + "/unavailable").raise_for_status()
fetch()
"""
_OPENAI = """
import logging, os, openai
logging.basicConfig(level=logging.INFO)
client = openai.OpenAI(base_url=os.environ["SERVER"] + "/never", api_key="made-up", timeout=1, max_retries=999)
client.models.list()
"""
_TRAINING = """
import math, os, time
for step in range(4 * int(os.environ["STEPS"])):
    print(f"\\r{time.strftime('%X')} training, loss {math.exp(-step / 50):.4f}", end="", flush=True)
    time.sleep(0.25)
"""
_LOST_WORKER = """
import multiprocessing, os
with multiprocessing.Pool(2) as pool:
    pool.map(os._exit, [1])
"""
_GATHER = """
import asyncio, os, httpx
async def main():
    async with httpx.AsyncClient(timeout=None) as client:
        await asyncio.gather(*(client.get(os.environ["SERVER"] + path) for path in ("/page/1", "/page/2", "/never")))
asyncio.run(main())
"""

SCENARIOS = [
    healthy("Java saves a download", f"{_JAVA} $SERVER/download/20000 $OUT/saved", _java(_COPY)),
    healthy("Java exports rows through a buffer", f"{_JAVA} $OUT/rows.csv $STEPS", _java(_EXPORT)),
    stuck("Java's download dies", f"{_JAVA} $SERVER/dies $OUT/saved", _java(_COPY)),
    stuck("Java is done, and a thread pool keeps it alive", _JAVA, _java(_POOL)),
    stuck("Java logs a stack trace for each reconnection", f"{_JAVA} $PORT", _java(_RECONNECT)),
    healthy("Go saves a download", "$OUT/job $SERVER/download/5000 $OUT/saved", _go("io net/http os", _GO_GET)),
    stuck("Go dials a closed port", "$OUT/job $PORT", _go("log net os time", _GO_DIAL)),
    stuck("Go never gets a leader's lease", "$OUT/job", _go("fmt os time", _GO_LEASE)),
    healthy("minitest", "ruby order_test.rb", write("order_test.rb", _MINITEST)),
    healthy("Ruby collects an API's pages in memory", "ruby pages.rb", write("pages.rb", _RUBY_PAGES)),
    stuck(
        "Ruby logs that a lock is taken", "ruby lock.rb", write("lock.rb", _RUBY_LOCK), "flock $OUT/lock sleep 600 &"
    ),
    healthy(
        "PHP imports a CSV",
        "php import.php $OUT/source",
        write("import.php", _PHP_IMPORT),
        TEXT,
        slow_source("$OUT/text"),
    ),
    stuck("PHP polls an export", "php poll.php", write("poll.php", _PHP_POLL)),
    stuck("tenacity retries a 503", f"{PYTHON} fetch.py", write("fetch.py", _TENACITY)),
    stuck("OpenAI's client retries a timeout", f"{PYTHON} ask.py", write("ask.py", _OPENAI)),
    healthy("a training loop redraws its loss", "python3 train.py", write("train.py", _TRAINING)),
    stuck("a process pool has lost a worker", "python3 pool.py", write("pool.py", _LOST_WORKER)),
    stuck("asyncio gathers a request that is never answered", f"{PYTHON} all.py", write("all.py", _GATHER)),
]
