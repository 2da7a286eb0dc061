/* The linker sends the libraries' calls of pthread_mutex_unlock() here.
 *
 * ThreadSanitizer knows the calls that tsan.supp tells it to ignore by their return address. An
 * unlock that ends a verb would be compiled as a jump, and be seen without its lock. */
#include <pthread.h>

int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    volatile int kept_after_the_call = __real_pthread_mutex_unlock(mutex);
    return kept_after_the_call;
}
