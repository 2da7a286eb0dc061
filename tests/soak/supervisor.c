/* Usage: soak KILLS SEED
 *
 * Sixteen workers, on random models and links, trade checked traffic while they are killed, stopped
 * and restarted. Now and then all must come to work together again, and the two that are never
 * killed must hold no more than they did the first time. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "soak/board.h"

enum { KILLS_BETWEEN_CALMS = 25, COMPLETIONS_IN_A_CALM = 20, CALM_PATIENCE_MS = 60000 };

static struct board *board;
static pid_t workers[SEATS];
static uint64_t seed;

static _Noreturn void become_worker(unsigned seat, uint32_t worker_seed)
{
    static const char *const models[] = {"native", "mlx4", "cxgb4", "ehca", "pvrdma", "rdmavt"};
    /* The wire is used only where both ends have it. One elder has, and the other has not. */
    bool wire = seat < ELDERS ? seat : worker_seed % 3 != 0;
    setenv("ANYVERBS_MODEL", models[worker_seed / 3 % ARRAY_LENGTH(models)], 1);
    setenv("ANYVERBS_WIRE", wire ? "1" : "0", 1);
    setenv("ANYVERBS_ZERO_COPY", worker_seed / 18 % 2 ? "1" : "0", 1);
    char words[3][16];
    snprintf(words[0], sizeof words[0], "%u", seat);
    snprintf(words[1], sizeof words[1], "%u", (unsigned)board->seats[seat].incarnation);
    snprintf(words[2], sizeof words[2], "%u", worker_seed);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execl("/proc/self/exe", "soak-worker", words[0], words[1], words[2], (char *)NULL);
    _exit(EXIT_FAILURE);
}

static void start(unsigned seat)
{
    uint32_t worker_seed = random_below(&seed, UINT32_MAX);
    workers[seat] = fork();
    assert_true(workers[seat] >= 0);
    if (workers[seat] == 0)
        become_worker(seat, worker_seed);
}

static void expect_all_alive(void)
{
    int status;
    pid_t ended = waitpid(-1, &status, WNOHANG);
    CHECK(ended == 0, "worker %d ended by itself, with wait status %#x", ended, status);
}

static void kill_and_restart(unsigned seat)
{
    int status;
    board->seats[seat].incarnation++;
    OK(kill(workers[seat], SIGKILL));
    assert_int_equal(waitpid(workers[seat], &status, 0), workers[seat]);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
          "seat %u had ended with wait status %#x", seat, status);
    start(seat);
}

static void make_trouble(void)
{
    unsigned stopped = random_below(&seed, SEATS);
    OK(kill(workers[stopped], SIGSTOP));
    sleep_ms(random_below(&seed, 20));
    kill_and_restart(ELDERS + random_below(&seed, SEATS - ELDERS));
    sleep_ms(random_below(&seed, 20));
    OK(kill(workers[stopped], SIGCONT));
    expect_all_alive();
}

static void await_calm(void)
{
    uint64_t deadline = now_ms() + CALM_PATIENCE_MS;
    for (unsigned i = 0; i < SEATS * EDGES; i++) {
        unsigned seat = i / EDGES;
        unsigned edge = i % EDGES;
        const struct notice *notice = &board->seats[seat].notices[edge];
        uint64_t generation = generation_of(edge, board->seats[seat].incarnation,
                                            board->seats[neighbour_of(seat, edge)].incarnation);
        for (uint64_t goal = UINT64_MAX; notice->completions < goal; sleep_ms(1)) {
            if (goal == UINT64_MAX && notice->ready == generation)
                goal = notice->completions + COMPLETIONS_IN_A_CALM;
            expect_all_alive();
            CHECK(now_ms() < deadline, "process %d hangs on its way to %d", workers[seat],
                  workers[neighbour_of(seat, edge)]);
        }
    }
}

/* Adds the entries' sizes to `bytes`. */
static size_t count_entries(const char *path, size_t *bytes)
{
    DIR *directory = MADE(opendir(path));
    size_t count = 0;
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(directory)); count++)
        if (bytes && fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 &&
            S_ISREG(status.st_mode))
            *bytes += (size_t)status.st_size;
    closedir(directory);
    return count;
}

static size_t count_of_process(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    if (strcmp(name, "maps") != 0)
        return count_entries(path, NULL);
    FILE *maps = MADE(fopen(path, "re"));
    size_t lines = 0;
    for (int c; (c = getc(maps)) != EOF;)
        lines += c == '\n';
    fclose(maps);
    return lines;
}

static void expect_flat(const char *what, size_t *first, size_t now, size_t slack)
{
    if (*first == 0)
        *first = now;
    printf(" %s %zu", what, now);
    CHECK(now <= *first + slack, "%s grew from %zu to %zu", what, *first, now);
}

/* On the wire, a process may also have passed packets to each of the others. */
static void expect_all_flat(void)
{
    static const struct {
        const char *name;
        size_t slack, for_each_peer;
    } kinds[] = {{"task", 0, 0}, {"fd", 8, 5}, {"maps", 32, 10}};
    static size_t firsts[ELDERS][ARRAY_LENGTH(kinds)];
    for (unsigned elder = 0; elder < ELDERS; elder++)
        for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++)
            expect_flat(kinds[i].name, &firsts[elder][i],
                        count_of_process(workers[elder], kinds[i].name),
                        kinds[i].slack + elder * SEATS * kinds[i].for_each_peer);
    static size_t first_files;
    static size_t first_bytes;
    size_t bytes = 0;
    expect_flat("files", &first_files, count_entries(MADE(getenv("ANYVERBS_FABRIC")), &bytes), 2);
    expect_flat("bytes", &first_bytes, bytes, first_bytes / 4);
    printf("\n");
    fflush(stdout);
}

static void supervise(unsigned kills)
{
    for (unsigned seat = 0; seat < SEATS; seat++) {
        board->seats[seat].incarnation = 1;
        start(seat);
    }
    for (unsigned killed = 0; killed <= kills; killed++) {
        if (killed % KILLS_BETWEEN_CALMS == 0 || killed == kills) {
            await_calm();
            printf("after %u kills:", killed);
            expect_all_flat();
        }
        if (killed < kills)
            make_trouble();
    }
    board->ending = true;
    uint64_t completions = 0;
    for (unsigned seat = 0; seat < SEATS; seat++) {
        expect_success(workers[seat]);
        for (unsigned edge = 0; edge < EDGES; edge++)
            completions += board->seats[seat].notices[edge].completions;
    }
    printf("%lu requests succeeded\n", completions);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 || argc == 4, "usage: soak KILLS SEED");
    /* Outside a test, cmocka's assertions would otherwise fail without a word. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    if (argc == 3)
        assert_true(dup2(memfd_create("board", 0), BOARD_FD) == BOARD_FD &&
                    ftruncate(BOARD_FD, sizeof *board) == 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, BOARD_FD, 0);
    assert_ptr_not_equal(board, MAP_FAILED);
    seed = strtoull(argv[argc - 1], NULL, 10);
    unsigned first = (unsigned)strtoul(argv[1], NULL, 10);
    if (argc == 3)
        supervise(first);
    else
        run_worker(board, first, (uint32_t)strtoul(argv[2], NULL, 10), seed);
    return 0;
}
