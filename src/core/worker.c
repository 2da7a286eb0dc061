#include "core/worker.h"

#include "base/thread.h"

void worker_init(struct worker *worker)
{
    *worker = (struct worker){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .job_done = PTHREAD_COND_INITIALIZER,
    };
    list_init(&worker->queue);
}

static void run_job(struct worker *worker, struct job *job)
{
    uint8_t seen = job->triggered;
    worker->running = job;
    pthread_mutex_unlock(&worker->mutex);
    job->run(job);
    pthread_mutex_lock(&worker->mutex);
    worker->running = NULL;
    /* Behind the others, so that one busy CQ does not starve them. */
    if (job->triggered != seen)
        list_append(&worker->queue, &job->node);
    pthread_cond_broadcast(&worker->job_done);
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    pthread_mutex_lock(&worker->mutex);
    while (!worker->closed || !list_is_empty(&worker->queue)) {
        if (list_is_empty(&worker->queue)) {
            pthread_cond_wait(&worker->has_work, &worker->mutex);
            continue;
        }
        struct job *job = CONTAINER_OF(worker->queue.next, struct job, node);
        list_remove(&job->node);
        job->triggered = 0;
        run_job(worker, job);
    }
    pthread_mutex_unlock(&worker->mutex);
    return NULL;
}

int worker_start(struct worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    int error =
        worker->started ? 0 : thread_start(&worker->thread, "anyverbs-cq", run_worker, worker);
    worker->started = !error;
    pthread_mutex_unlock(&worker->mutex);
    return error;
}

void worker_close(struct worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    worker->closed = true;
    bool started = worker->started; /* a callback may be in worker_start() */
    pthread_cond_signal(&worker->has_work);
    pthread_mutex_unlock(&worker->mutex);
    if (started)
        pthread_join(worker->thread, NULL);
}

bool worker_is_caller(struct worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    bool is_caller = worker->started && pthread_equal(worker->thread, pthread_self());
    pthread_mutex_unlock(&worker->mutex);
    return is_caller;
}

void job_init(struct job *job, void (*run)(struct job *job))
{
    *job = (struct job){.run = run};
    list_init(&job->node);
}

void job_trigger(struct worker *worker, struct job *job)
{
    pthread_mutex_lock(&worker->mutex);
    if (!worker->closed && !job->closed) {
        if (job->triggered < UINT8_MAX)
            job->triggered++;
        if (worker->running != job && !list_is_linked(&job->node)) {
            list_append(&worker->queue, &job->node);
            pthread_cond_signal(&worker->has_work);
        }
    }
    pthread_mutex_unlock(&worker->mutex);
}

void job_close(struct worker *worker, struct job *job)
{
    pthread_mutex_lock(&worker->mutex);
    job->closed = true;
    while (worker->running == job || list_is_linked(&job->node))
        pthread_cond_wait(&worker->job_done, &worker->mutex);
    pthread_mutex_unlock(&worker->mutex);
}
