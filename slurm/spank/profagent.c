/*
 * profagent's SPANK plugin. It adds --profagent=SPEC, and before each task of a profiled job it runs the task hook
 * and applies what that prints. Beyond a TaskProlog, it can write to the job's stderr and wrap a rank.
 * Every callback succeeds, and none does anything as root but register the option and look for a container.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <slurm/slurm_version.h>
#include <slurm/spank.h>

SPANK_PLUGIN(profagent, 1)

#ifndef TASK_HOOK
#define TASK_HOOK "/usr/local/lib/profagent/task-prolog"
#endif
#define HOOK_SECONDS 10
#define MAX_OUTPUT (1 << 20)
#define BATCH_STEP 0xfffffffb
#define FIRST_SPECIAL_STEP 0xfffffff0
#define CONTAINER_MARK "SLURM_PYXIS_CONTAINER_SEEN" /* Only names like this survive `srun --export=NONE`. */

/* `profagent doctor` finds this text in the file, and compares it with the running Slurm. */
#define TEXT(value) #value
#define EXPANDED(value) TEXT(value)
const char profagent_built_for[] = "profagent-built-for-slurm:" EXPANDED(SLURM_VERSION_NUMBER);

static char *spec;
static int in_container;

static int remember_spec(int value, const char *argument, int remote)
{
	(void)value;
	(void)remote;
	free(spec);
	spec = strdup(argument ? argument : "");
	return 0;
}

static struct spank_option option = {
	"profagent", "SPEC", "Profile this job, as in --profagent=torch,steps=10", 1, 0, remember_spec,
};

/* Slurm's --container, a variable of pyxis, or an option of it: those are here until slurm_spank_init is over. */
static int names_container(char **environment)
{
	for (; *environment; environment++) {
		const char *end = strchr(*environment, '='), *found = strcasestr(*environment, "pyxis_container_");
		if ((found && found < end) || strstr(*environment, "SLURM_CONTAINER=") == *environment)
			return 1;
	}
	return 0;
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	(void)argc;
	(void)argv;
	char **environment;
	if (spank_remote(spank) && spank_get_item(spank, S_JOB_ENV, &environment) == ESPANK_SUCCESS) {
		in_container = names_container(environment);
		spank_unsetenv(spank, CONTAINER_MARK);
	}
	spank_option_register(spank, &option);
	return 0;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
	(void)argc;
	(void)argv;
	if (spec && !spank_remote(spank))
		spank_job_control_setenv(spank, "PROFAGENT", spec, 1); /* The prolog gets it as SPANK_PROFAGENT. */
	if (spank_context() == S_CTX_LOCAL && names_container(environ))
		setenv(CONTAINER_MARK, "1", 1);
	return 0;
}

static const char *find(char **environment, const char *prefix)
{
	for (size_t length = strlen(prefix); *environment; environment++)
		if (strncmp(*environment, prefix, length) == 0)
			return *environment + length;
	return NULL;
}

/* Gives all that the hook printed, or NULL where it failed or ran out of time: half its changes could do harm. */
static char *run_hook(char *const arguments[], char **environment)
{
	int channel[2];
	char *output = malloc(MAX_OUTPUT);
	if (!output || pipe2(channel, O_CLOEXEC) != 0) {
		free(output);
		return NULL;
	}
	pid_t child = fork();
	if (child == 0) {
		setpgid(0, 0);
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(channel[1], STDOUT_FILENO);
		execve(arguments[0], arguments, environment);
		_exit(127);
	}
	close(channel[1]);

	size_t size = 0;
	ssize_t got = -1;
	struct pollfd ready = { channel[0], POLLIN, 0 };
	for (time_t deadline = time(NULL) + HOOK_SECONDS; child > 0 && got && size < MAX_OUTPUT - 1 && time(NULL) < deadline;)
		if (poll(&ready, 1, 500) > 0 && (got = read(channel[0], output + size, MAX_OUTPUT - 1 - size)) > 0)
			size += got;
	close(channel[0]);

	int status = 1;
	if (child > 0 && got == 0) {
		waitpid(child, &status, 0);
	} else if (child > 0) {
		kill(-child, SIGKILL);
		poll(NULL, 0, 100);
		waitpid(child, NULL, WNOHANG); /* On a hung file system it may never die. */
	}
	if (status != 0) {
		free(output);
		return NULL;
	}
	output[size] = '\0';
	return output;
}

static void wrap_task(spank_t spank, const char *wrapper)
{
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 0)
	spank_prepend_task_argv(spank, 1, &wrapper);
#else
	int count;
	char **command, *copy;
	/* Under --multi-prog, argv[0] is the text of the configuration file. */
	if (spank_get_item(spank, S_JOB_ARGV, &count, &command) != ESPANK_SUCCESS || count < 1 || strpbrk(command[0], " \t\n"))
		return;
	if ((copy = strdup(wrapper)) && spank_setenv(spank, "PROFAGENT_ARGV0", command[0], 1) == ESPANK_SUCCESS)
		command[0] = copy;
#endif
}

static void add_line(spank_t spank, const char *name, const char *line)
{
	char *before = malloc(MAX_OUTPUT), *both;
	if (before && spank_getenv(spank, name, before, MAX_OUTPUT) == ESPANK_SUCCESS && asprintf(&both, "%s\n%s", before, line) > 0) {
		spank_setenv(spank, name, both, 1);
		free(both);
	}
	free(before);
}

static void apply(spank_t spank, char *line)
{
	char *rest = strchr(line, ' '), *value;
	if (!rest)
		return;
	*rest++ = '\0';
	if (strcmp(line, "export") == 0 && (value = strchr(rest, '='))) {
		*value++ = '\0';
		spank_setenv(spank, rest, value, 1);
	} else if (strcmp(line, "add-line") == 0 && (value = strchr(rest, '='))) {
		*value++ = '\0';
		add_line(spank, rest, value);
	} else if (strcmp(line, "unset") == 0) {
		spank_unsetenv(spank, rest);
	} else if (strcmp(line, "say") == 0) {
		dprintf(STDERR_FILENO, "%s\n", rest);
	} else if (strcmp(line, "wrap") == 0) {
		wrap_task(spank, rest);
	}
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
	(void)argc;
	(void)argv;
	uint32_t job, step, task;
	char **environment;
	if (spank_get_item(spank, S_JOB_ID, &job) || spank_get_item(spank, S_JOB_STEPID, &step) ||
	    spank_get_item(spank, S_TASK_GLOBAL_ID, &task) || spank_get_item(spank, S_JOB_ENV, &environment))
		return 0;

	const char *node = find(environment, "SLURMD_NODENAME=");
	char live_link[512], job_text[16], step_text[16], task_text[16];
	snprintf(live_link, sizeof live_link, "/run/profagent/%" PRIu32 "@%s", job, node ? node : "");
	if (access(live_link, F_OK) != 0) {
		if (spec && task == 0 && strcmp(spec, "off") != 0)
			dprintf(STDERR_FILENO, "profagent: this step runs unprofiled: --profagent counts only where a job is "
					       "allocated, or profiling is off on this node\n");
		if (!find(environment, "PROFAGENT_SPOOL="))
			return 0;
	}

	const char *number = find(environment, "SLURM_PROCID="); /* Unlike the item, it counts across components. */
	snprintf(job_text, sizeof job_text, "%" PRIu32, job);
	snprintf(task_text, sizeof task_text, "%" PRIu32, number && step < FIRST_SPECIAL_STEP ? (uint32_t)atol(number) : task);
	if (step < FIRST_SPECIAL_STEP)
		snprintf(step_text, sizeof step_text, "%" PRIu32, step);
	else
		strcpy(step_text, step == BATCH_STEP ? "batch" : "interactive");

	char *const arguments[] = { TASK_HOOK, job_text, step_text, task_text, in_container ? "container" : "", NULL };
	char *output = run_hook(arguments, environment), *position;
	for (char *line = output ? strtok_r(output, "\n", &position) : NULL; line; line = strtok_r(NULL, "\n", &position))
		apply(spank, line);
	free(output);
	return 0;
}
