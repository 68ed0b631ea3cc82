/* Turns a fatal signal, or a library's call of exit, into a restart. A kernel's fault is such a signal on the
 * CPU and with ROCm. */
#ifndef KILN_SERVER_RECOVERY_CRASH_H
#define KILN_SERVER_RECOVERY_CRASH_H

/* On the control thread, whose stack may then also overflow. */
void crashes_catch(void);

#endif
