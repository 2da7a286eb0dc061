"""Programs under valgrind and gdb, with a sanitizer, and on a fabric with an awkward name."""

import shutil

from harness.processes import Failure
from home import HomeCase
from installed import BUILD, prefix

VALGRIND = ("valgrind", "--quiet", "--error-exitcode=99")
RACE = """
    #include <pthread.h>
    #include <stdatomic.h>
    #include <string.h>
    #include <infiniband/verbs.h>
    char shared[100];
    volatile int length = sizeof shared;
    atomic_int cleared;
    void *clear(void *result)
    {
        memset(shared, 0, length);
        atomic_store_explicit(&cleared, 1, memory_order_relaxed);
        return result;
    }
    int main(void)
    {
        pthread_t thread;
        ibv_open_device(*ibv_get_device_list(NULL));
        pthread_create(&thread, NULL, clear, NULL);
        while (!atomic_load_explicit(&cleared, memory_order_relaxed))
            ;
        clear(NULL);
        return pthread_join(thread, NULL);
    }"""


class DebuggingTest(HomeCase):
    def setUp(self):
        super().setUp()
        self.anyverbs = prefix() / "bin/anyverbs"
        self.transfer = shutil.copy(BUILD / "tests/package/package_transfer", self.home)

    def check_transfer(self, *launcher, **variables):
        output = self.as_user(self.anyverbs, "run", "--", *launcher, self.transfer, **variables)
        for how in "written", "read":
            self.assertIn(f"{how}: 4194304 bytes verified", output)
        self.assertNotIn("anyverbs:", output)
        return output

    def test_valgrind_finds_no_fault(self):
        self.check_transfer(*VALGRIND)
        self.check_pingpong(self.command(self.anyverbs, "run", "--", *VALGRIND))

    def test_gdb_stops_in_a_verb_and_continues(self):
        output = self.check_transfer(
            "gdb", "-nx", "-batch", "-ex", "set breakpoint pending on",
            "-ex", "tbreak ibv_alloc_pd", "-ex", "run", "-ex", "continue")
        self.assertRegex(output, r"(?s)Temporary breakpoint 1.*ibv_alloc_pd .*exited normally")

    def test_thread_sanitizer_still_reports_the_programs_own_race(self):
        (self.home / "race.c").write_text(RACE)
        self.as_user("gcc", "-g", "-fsanitize=thread", "race.c", "-libverbs")
        with self.assertRaisesRegex(Failure, r"SUMMARY: ThreadSanitizer: data race .* in clear"):
            self.as_user(self.anyverbs, "run", "--", "./a.out",
                         TSAN_OPTIONS="atexit_sleep_ms=0")

    def test_two_processes_meet_in_a_fabric_of_any_name(self):
        for name in "with two spaces", "réseau-Ünï-网", "x" * 200:
            with self.subTest(name):
                self.check_transfer(ANYVERBS_FABRIC=str(self.home / name))
