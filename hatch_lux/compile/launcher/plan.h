// A plan: its instructions, and the check that refuses one that would not be safe to run.
#pragma once
#include "values.h"

// A call keeps all that it needs on the stack, so a plan has limits.
enum {
  MAX_INSTRUCTIONS = 4096,
  MAX_REGISTERS = 4096,
  MAX_PARAMETERS = 1024,
  MAX_BLOCK_BYTES = 32768,
  MAX_CALL_ARGUMENTS = 32,
  MAX_AXES = 8,  // Of a tensor, as far as READ_TENSOR gives their lengths and strides.
};

// Each with the least and the most operands that it takes, and how many registers it writes, from its target on.
// The runtime has this list too, and a version number that changes with what any of them does.
#define OPCODES(X)                                                                                              \
  X(MOVE, 1, 1, 1)                                                                                              \
  X(JUMP_IF, 1, 1, 0)     /* To the instruction `target`, which is a later one. */                              \
  X(JUMP_UNLESS, 1, 1, 0)                                                                                       \
  X(ACCEPT, 0, 0, 0)                                                                                            \
  X(RETURN, 1, 1, 0)                                                                                            \
  X(NOT, 1, 1, 1)                                                                                               \
  X(IS, 2, 2, 1)                                                                                                \
  X(HAS_CLASS, 2, 2, 1)                                                                                         \
  X(LENGTH, 1, 1, 1)                                                                                            \
  X(ITEM, 2, 2, 1)                                                                                              \
  X(ATTRIBUTE, 2, 2, 1)                                                                                         \
  X(TUPLE, 0, MAX_REGISTERS, 1)                                                                                 \
  X(CALL, 1, 1 + MAX_CALL_ARGUMENTS, 1)                                                                         \
  /* These are calls of an operator's function, which is spared if the arguments and the result fit 63 bits. */ \
  X(NEGATE, 2, 2, 1)                                                                                            \
  X(ADD, 3, 3, 1)                                                                                               \
  X(SUBTRACT, 3, 3, 1)                                                                                          \
  X(MULTIPLY, 3, 3, 1)                                                                                          \
  X(FLOOR_DIVIDE, 3, 3, 1)                                                                                      \
  X(MODULO, 3, 3, 1)                                                                                            \
  X(BIT_AND, 3, 3, 1)                                                                                           \
  X(BIT_OR, 3, 3, 1)                                                                                            \
  X(MIN, 3, 3, 1)                                                                                               \
  X(MAX, 3, 3, 1)                                                                                               \
  X(EQUAL, 3, 3, 1)                                                                                             \
  X(NOT_EQUAL, 3, 3, 1)                                                                                         \
  X(LESS, 3, 3, 1)                                                                                              \
  X(AT_MOST, 3, 3, 1)                                                                                           \
  X(GREATER, 3, 3, 1)                                                                                           \
  X(AT_LEAST, 3, 3, 1)                                                                                          \
  /* The exchange API's capsule, and a tensor. */                                                               \
  X(READ_TENSOR, 2, 2, TENSOR_FIELDS)                                                                           \
  /* A function that packs a value, the value, and a size. Its bytes go into the block, at `target`. */         \
  X(WRITE_BYTES, 3, 3, 0)                                                                                       \
  X(WRITE_FLOAT, 3, 3, 0)                                                                                       \
  X(WRITE_SIGNED, 3, 3, 0)                                                                                      \
  X(WRITE_UNSIGNED, 3, 3, 0)                                                                                    \
  /* The index of a kernel, which is a constant. It gives the driver's status. */                               \
  X(LAUNCH, 1, 1, 1)

enum { ADDRESS, DEVICE, NBYTES, IS_CONTIGUOUS, RANK, LENGTHS, STRIDES = LENGTHS + MAX_AXES };
enum { TENSOR_FIELDS = STRIDES + MAX_AXES };

#define NAME(name, least, most, written) name,
enum { OPCODES(NAME) OPCODE_COUNT };

#define FORM(name, least, most, written) {least, most, written},
static const struct { uint32_t least, most, written; } FORMS[] = {OPCODES(FORM)};

typedef struct {
  uint32_t opcode;
  uint32_t target;
  uint32_t first_operand, operand_count;  // In the plan's list of operands, each of which is a register.
  enum { ANY, MUST_BE_TRUE, MUST_BE_FALSE } condition;  // On its result, if it has just one.
} Instruction;

// For each kernel, the block has its parameters, and then the sizes and the stream of a CUlaunchConfig.
enum { CONFIG_HEAD_BYTES = offsetof(CUlaunchConfig, attributes) };

typedef struct {
  LaunchKernelEx cuLaunchKernelEx;
  void *function;
  uint32_t config_at;                         // In the block.
  uint32_t first_parameter, parameter_count;  // In the plan's list of offsets.
  uint32_t attributes_at, attribute_bytes;    // In the plan's attributes.
} Kernel;

// It never changes, so any number of threads can run it. It points into the arguments of `make_function`.
typedef struct {
  const Instruction *instructions;
  const uint32_t *operands;
  const char *first_block;  // It has the values that are the same in every call.
  const uint32_t *parameter_offsets;
  const char *attributes;
  const Kernel *kernels;
  size_t instruction_count, operand_count, block_bytes, parameter_count, attribute_count, kernel_count;
  PyObject *fallback;
  // The registers begin with the constants. Then come the call's tuple, and its dict or None.
  size_t register_count, constant_count;
  Value constants[];
} Plan;

// Why running an instruction would not be safe, or NULL.
static const char *fault_in_instruction(const Plan *plan, size_t index) {
  const Instruction step = plan->instructions[index];
  if (step.opcode >= OPCODE_COUNT) return "an opcode is unknown";
  if (step.condition > MUST_BE_FALSE) return "a condition is unknown";
  if (step.operand_count < FORMS[step.opcode].least || step.operand_count > FORMS[step.opcode].most) {
    return "an instruction has too few operands, or too many";
  }
  if ((size_t)step.first_operand + step.operand_count > plan->operand_count) return "an operand is missing";
  size_t target = step.target, written = FORMS[step.opcode].written;
  if (written && (target < plan->constant_count || target + written > plan->register_count)) {
    return "a target is no variable";
  }
  bool is_jump = step.opcode == JUMP_IF || step.opcode == JUMP_UNLESS;
  if (is_jump && (target <= index || target >= plan->instruction_count)) return "a jump leads to no later instruction";
  if (step.opcode >= WRITE_BYTES && step.opcode <= WRITE_UNSIGNED) {
    size_t size_at = plan->operands[step.first_operand + 2];
    if (size_at >= plan->constant_count || !is_integer(plan->constants[size_at])) return "a size is no constant";
    int64_t size = number_of(plan->constants[size_at]);
    if (size < 0 || (size_t)size + target > plan->block_bytes) return "a value lies outside the block";
  }
  if (step.opcode == LAUNCH) {
    size_t index_at = plan->operands[step.first_operand];
    bool is_an_index = index_at < plan->constant_count && is_integer(plan->constants[index_at]);
    if (!is_an_index || (size_t)number_of(plan->constants[index_at]) >= plan->kernel_count) return "a kernel is missing";
  }
  return NULL;
}

static const char *fault_in_kernel(const Plan *plan, const Kernel *kernel) {
  if (!kernel->cuLaunchKernelEx) return "a function of the driver is missing";
  if ((size_t)kernel->config_at + CONFIG_HEAD_BYTES > plan->block_bytes) return "a launch lies outside the block";
  if ((size_t)kernel->first_parameter + kernel->parameter_count > plan->parameter_count) return "a parameter is missing";
  size_t attributes_end = (size_t)kernel->attributes_at + kernel->attribute_bytes;
  return attributes_end > plan->attribute_count * CU_LAUNCH_ATTRIBUTE_BYTES ? "an attribute is missing" : NULL;
}

static const char *fault_in_plan(const Plan *plan) {
  if (plan->register_count < plan->constant_count + 2) return "it has too few registers";
  if (plan->register_count > MAX_REGISTERS) return "it has too many registers";
  if (plan->instruction_count > MAX_INSTRUCTIONS) return "it has too many instructions";
  if (plan->block_bytes > MAX_BLOCK_BYTES || plan->block_bytes % 8) return "the block has a wrong size";
  if (plan->parameter_count > MAX_PARAMETERS) return "it has too many parameters";
  for (size_t index = 0; index < plan->kernel_count; index++) {
    const char *fault = fault_in_kernel(plan, &plan->kernels[index]);
    if (fault) return fault;
  }
  for (size_t index = 0; index < plan->parameter_count; index++) {
    if (plan->parameter_offsets[index] >= plan->block_bytes) return "a parameter lies outside the block";
  }
  for (size_t index = 0; index < plan->operand_count; index++) {
    if (plan->operands[index] >= plan->register_count) return "an operand is no register";
  }
  for (size_t index = 0; index < plan->instruction_count; index++) {
    const char *fault = fault_in_instruction(plan, index);
    if (fault) return fault;
  }
  bool returns = plan->instruction_count && plan->instructions[plan->instruction_count - 1].opcode == RETURN;
  return returns ? NULL : "it does not end by returning";
}
