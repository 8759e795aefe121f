// The kernels of a call, after `prepare`.
#pragma once

#include "lowering/scheduler/work_loop.h"

// Warps stream tiles through shared memory and multiply with mma.sync: any GPU, format and shape.
void streaming_schedule(const Work *work);
int streaming_shared_bytes(const Fields *fields, const KernelPlan *plan);

// Warpgroups load with the bulk copy engine and multiply with wgmma: prompts on sm_90a.
void hopper_schedule(const Work *work);
int hopper_shared_bytes(const Fields *fields, const KernelPlan *plan);
int hopper_launch_registers(const KernelPlan *plan);
int hopper_consumer_registers(const KernelPlan *plan);
// Whether the cache passes through the loading threads' registers, to become 16-bit.
bool hopper_widens(const Fields *fields);

// Two warpgroups share 64 rows over a wide cache row that holds the values too: many heads on sm_90a.
void latent_schedule(const Work *work);
int latent_shared_bytes(const Fields *fields, const KernelPlan *plan);

// Stores the new keys and values.
bool emit_append(const Operation *operation);
// Joins the splits of a queue whose plan merges apart.
bool emit_split_merge(const Operation *operation, const WorkList *list, const Queue *queue);
// The kernel of a `merge` block.
bool emit_merge_operation(Operation *operation);
