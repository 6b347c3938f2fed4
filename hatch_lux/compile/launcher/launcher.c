// The native launcher. It runs fast paths, and is the same for every kernel.
//
// A fast path is one Python expression, which the runtime generates from a launch plan and an op's contract.
// lux_runtime/backends/cuda/native/assembler.py turns that into the instructions below. So no rule is stated here.
// An instruction gives just what Python would. It has a short cut for the usual case, and otherwise calls Python.
//
// Until ACCEPT, a condition that fails or an exception declines the call, which then goes to the fallback.
#include "foreign.h"

enum {
  MAX_REGISTERS = 2048,         // A call keeps its registers,
  MAX_PARAMETER_BYTES = 32768,  // its parameter block
  MAX_PARAMETERS = 1024,        // and a pointer to each parameter on the stack.
  MAX_CALL_ARGUMENTS = 4,
  MAX_AXES = 8,  // Of a tensor, as far as READ_TENSOR gives their lengths and strides.
};

// Each with the least and the most operands that it takes, and how many registers it writes, from its target on.
// The runtime has this list too, and a version number that changes with this file's behaviour.
#define OPCODES(X)                                                                                              \
  X(MOVE, 1, 1, 1)                                                                                              \
  X(JUMP_IF, 1, 1, 0)     /* To the instruction `target`, which is a later one. */                              \
  X(JUMP_UNLESS, 1, 1, 0)                                                                                       \
  X(REQUIRE, 1, 1, 0)                                                                                           \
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
  /* These are calls of an operator's function, which is spared if the arguments and the result fit 64 bits. */ \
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
  /* It gives the driver's status. */                                                                           \
  X(LAUNCH, 0, 0, 1)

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
} Instruction;

// Values

// A value of all zeros is the integer 0.
typedef struct {
  enum { INTEGER, BOOLEAN, OBJECT } kind;
  union {
    int64_t number;
    PyObject *object;  // A reference of its own. It is NULL only in the result of an instruction that failed.
  };
} Value;

static const Value FAILED = {.kind = OBJECT, .object = NULL};

static Value integer(int64_t number) { return (Value){.kind = INTEGER, .number = number}; }

static Value boolean(bool truth) { return (Value){.kind = BOOLEAN, .number = truth}; }

static bool has_failed(Value value) { return value.kind == OBJECT && !value.object; }

static void release(Value value) {
  if (value.kind == OBJECT) Py_DecRef(value.object);
}

static Value copy(Value value) {
  if (value.kind == OBJECT) Py_IncRef(value.object);
  return value;
}

// It takes over the reference.
static Value from_object(PyObject *object) {
  if (!object || (object->type != &PyLong_Type && object->type != &PyBool_Type)) {
    return (Value){.kind = OBJECT, .object = object};
  }
  int overflow;
  int64_t number = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (overflow) return (Value){.kind = OBJECT, .object = object};
  Value value = object->type == &PyBool_Type ? boolean(number) : integer(number);
  Py_DecRef(object);
  return value;
}

// A new reference, or NULL.
static PyObject *to_object(Value value) {
  if (value.kind == OBJECT) return copy(value).object;
  return value.kind == INTEGER ? PyLong_FromLongLong(value.number) : PyBool_FromLong(value.number);
}

static PyObject *class_of(Value value) {
  if (value.kind == OBJECT) return value.object->type;
  return value.kind == INTEGER ? &PyLong_Type : &PyBool_Type;
}

// 1, 0, or -1 for an exception.
static int truth_of(Value value) { return value.kind == OBJECT ? PyObject_IsTrue(value.object) : value.number != 0; }

static void assign(Value *target, Value value) {
  release(*target);
  *target = value;
}

// What only Python can do

static Value call(const Value *registers, const uint32_t *operands, uint32_t count) {
  PyObject *objects[1 + MAX_CALL_ARGUMENTS] = {NULL};  // The function, and its arguments up to the first NULL.
  PyObject *result = NULL;
  uint32_t made = 0;
  while (made < count && (objects[made] = to_object(registers[operands[made]]))) made++;
  if (made == count) {
    result = PyObject_CallFunctionObjArgs(objects[0], objects[1], objects[2], objects[3], objects[4], NULL);
  }
  while (made) Py_DecRef(objects[--made]);
  return from_object(result);
}

static Value look_up(PyObject *(*get)(PyObject *, PyObject *), Value holder, Value key) {
  PyObject *holder_object = to_object(holder), *key_object = to_object(key);
  PyObject *result = holder_object && key_object ? get(holder_object, key_object) : NULL;
  Py_DecRef(holder_object);
  Py_DecRef(key_object);
  return from_object(result);
}

static Value length_of(Value value) {
  Py_ssize_t length = value.kind == OBJECT ? PyObject_Size(value.object) : -1;
  return length < 0 ? FAILED : integer(length);
}

static Value make_tuple(const Value *registers, const uint32_t *operands, uint32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t index = 0; tuple && index < count; index++) {
    PyObject *item = to_object(registers[operands[index]]);
    if (!item || PyTuple_SetItem(tuple, index, item)) {
      Py_DecRef(tuple);
      return FAILED;
    }
  }
  return from_object(tuple);
}

// Short cuts

// It fails, with no exception, where Python must work it out.
static Value calculate(uint32_t opcode, int64_t left, int64_t right) {
  int64_t result;
  switch (opcode) {
    case NEGATE: return left == INT64_MIN ? FAILED : integer(-left);
    case ADD: return __builtin_add_overflow(left, right, &result) ? FAILED : integer(result);
    case SUBTRACT: return __builtin_sub_overflow(left, right, &result) ? FAILED : integer(result);
    case MULTIPLY: return __builtin_mul_overflow(left, right, &result) ? FAILED : integer(result);
    // C rounds a quotient towards zero, and Python rounds it down.
    case FLOOR_DIVIDE: return right <= 0 ? FAILED : integer(left / right - (left % right < 0));
    case MODULO: return right <= 0 ? FAILED : integer(left % right + (left % right < 0 ? right : 0));
    case BIT_AND: return integer(left & right);
    case BIT_OR: return integer(left | right);
    case MIN: return integer(left < right ? left : right);
    case MAX: return integer(left > right ? left : right);
    case EQUAL: return boolean(left == right);
    case NOT_EQUAL: return boolean(left != right);
    case LESS: return boolean(left < right);
    case AT_MOST: return boolean(left <= right);
    case GREATER: return boolean(left > right);
    case AT_LEAST: return boolean(left >= right);
    default: return FAILED;
  }
}

static Value operate(uint32_t opcode, const Value *registers, const uint32_t *operands, uint32_t count) {
  Value left = registers[operands[1]], right = registers[operands[count - 1]];
  Value result = left.kind == INTEGER && right.kind == INTEGER ? calculate(opcode, left.number, right.number) : FAILED;
  return has_failed(result) ? call(registers, operands, count) : result;
}

// False, with no exception, where Python must pack it. Both processors are little-endian.
static bool write_number(uint32_t opcode, char *place, Value value, int64_t size) {
  if (opcode == WRITE_FLOAT && class_of(value) == &PyFloat_Type) {
    double wide = PyFloat_AsDouble(value.object);
    if (size == sizeof(double)) return __builtin_memcpy(place, &wide, sizeof wide);
    if (size != sizeof(float) || !(__builtin_fabs(wide) <= __FLT_MAX__)) return false;
    float narrow = (float)wide;
    return __builtin_memcpy(place, &narrow, sizeof narrow);
  }
  if ((opcode != WRITE_SIGNED && opcode != WRITE_UNSIGNED) || value.kind == OBJECT) return false;
  int64_t number = value.number;
  bool is_signed = opcode == WRITE_SIGNED;
  if (!is_signed && number < 0) return false;
  if (size == 8) return __builtin_memcpy(place, &number, 8);
  if (size == 4 && number == (is_signed ? (int64_t)(int32_t)number : (int64_t)(uint32_t)number)) {
    return __builtin_memcpy(place, &number, 4);
  }
  if (size == 1 && (number == 0 || number == 1)) return __builtin_memcpy(place, &number, 1);  // As for a bool.
  return false;
}

static bool write_value(uint32_t opcode, char *place, const Value *registers, const uint32_t *operands) {
  int64_t size = registers[operands[2]].number;
  if (write_number(opcode, place, registers[operands[1]], size)) return true;
  Value packed = call(registers, operands, 2);
  if (packed.kind != OBJECT || has_failed(packed)) return false;
  char *bytes;
  Py_ssize_t length;
  bool fits = PyBytes_AsStringAndSize(packed.object, &bytes, &length) == 0 && length == size;
  if (fits) __builtin_memcpy(place, bytes, (size_t)size);
  release(packed);
  return fits;
}

static bool read_tensor(Value *fields, Value capsule, Value array) {
  if (capsule.kind != OBJECT || array.kind != OBJECT) return false;
  const DLPackExchangeAPI *api = PyCapsule_GetPointer(capsule.object, "dlpack_exchange_api");
  if (!api || api->major_version != 1 || !api->dltensor_from_py_object_no_sync) return false;
  DLTensor tensor;
  if (api->dltensor_from_py_object_no_sync(array.object, &tensor) || (tensor.rank && !tensor.strides)) return false;

  int64_t count = 1, nbytes;
  bool is_contiguous = true;
  for (int32_t axis = tensor.rank - 1; axis >= 0; axis--) {
    int64_t length = tensor.shape[axis], stride = tensor.strides[axis];
    is_contiguous &= length == 1 || stride == count;
    if (__builtin_mul_overflow(count, length, &count)) return false;
    if (axis < MAX_AXES) {
      assign(&fields[LENGTHS + axis], integer(length));
      assign(&fields[STRIDES + axis], integer(stride));
    }
  }
  int64_t itemsize = (tensor.dtype_bits * tensor.dtype_lanes + 7) / 8;
  int64_t address = (int64_t)((uintptr_t)tensor.data + tensor.byte_offset);
  if (__builtin_mul_overflow(count, itemsize, &nbytes) || address < 0) return false;
  assign(&fields[ADDRESS], integer(address));
  assign(&fields[DEVICE], integer(tensor.device_id));
  assign(&fields[NBYTES], integer(nbytes));
  assign(&fields[IS_CONTIGUOUS], boolean(is_contiguous || !count));
  assign(&fields[RANK], integer(tensor.rank));
  return true;
}

// Plans

// It never changes, so any number of threads can run it. It points into the arguments of `make_function`.
typedef struct {
  const Instruction *instructions;
  const uint32_t *operands;
  const uint32_t *parameter_offsets;
  const char *attributes;
  size_t instruction_count, operand_count, parameter_count, attribute_count;
  size_t parameter_bytes;  // The block is this many bytes, and then a CUlaunchConfig.
  Driver driver;
  PyObject *fallback;
  // The registers begin with the constants. Then come the call's tuple, and its dict or None.
  size_t register_count, constant_count;
  Value constants[];  // They borrow their objects.
} Plan;

static int launch(const Plan *plan, char *block) {
  const Driver *driver = &plan->driver;
  void *parameters[plan->parameter_count + 1];
  for (size_t index = 0; index < plan->parameter_count; index++) {
    parameters[index] = block + plan->parameter_offsets[index];
  }
  CUlaunchConfig config = {.attributes = plan->attributes, .attribute_count = (uint32_t)plan->attribute_count};
  __builtin_memcpy(&config, block + plan->parameter_bytes, offsetof(CUlaunchConfig, attributes));

  void *thread = PyEval_SaveThread();  // The driver blocks while its queue is full.
  void *current = NULL;
  int status = driver->cuCtxGetCurrent(&current);
  bool must_switch = current != driver->context;
  if (!status && must_switch) status = driver->cuCtxPushCurrent(driver->context);
  if (!status) {
    status = driver->cuLaunchKernelEx(&config, driver->function, parameters, NULL);
    if (must_switch) driver->cuCtxPopCurrent(&current);
  }
  PyEval_RestoreThread(thread);
  return status;
}

// The call's result. NULL if an instruction has failed, which need not have raised an exception.
static PyObject *execute(const Plan *plan, Value *registers, char *block, bool *is_accepted) {
  for (size_t next = 0;;) {
    const Instruction step = plan->instructions[next++];
    const uint32_t *operands = plan->operands + step.first_operand;
#define OPERAND(index) registers[operands[index]]
    Value result;
    int truth;
    switch (step.opcode) {
      case JUMP_IF:
      case JUMP_UNLESS:
        if ((truth = truth_of(OPERAND(0))) < 0) return NULL;
        if (truth == (step.opcode == JUMP_IF)) next = step.target;
        continue;
      case REQUIRE:
        if (truth_of(OPERAND(0)) <= 0) return NULL;
        continue;
      case ACCEPT:
        *is_accepted = true;
        continue;
      case RETURN:
        return to_object(OPERAND(0));
      case READ_TENSOR:
        if (!read_tensor(&registers[step.target], OPERAND(0), OPERAND(1))) return NULL;
        continue;
      case WRITE_BYTES:
      case WRITE_FLOAT:
      case WRITE_SIGNED:
      case WRITE_UNSIGNED:
        if (!write_value(step.opcode, block + step.target, registers, operands)) return NULL;
        continue;
      case MOVE: result = copy(OPERAND(0)); break;
      case NOT: result = (truth = truth_of(OPERAND(0))) < 0 ? FAILED : boolean(!truth); break;
      case IS: result = boolean(OPERAND(0).kind == OPERAND(1).kind && OPERAND(0).number == OPERAND(1).number); break;
      case HAS_CLASS: result = boolean(OPERAND(1).kind == OBJECT && class_of(OPERAND(0)) == OPERAND(1).object); break;
      case LENGTH: result = length_of(OPERAND(0)); break;
      case ITEM: result = look_up(PyObject_GetItem, OPERAND(0), OPERAND(1)); break;
      case ATTRIBUTE: result = look_up(PyObject_GetAttr, OPERAND(0), OPERAND(1)); break;
      case TUPLE: result = make_tuple(registers, operands, step.operand_count); break;
      case CALL: result = call(registers, operands, step.operand_count); break;
      case LAUNCH: result = integer(launch(plan, block)); break;
      default: result = operate(step.opcode, registers, operands, step.operand_count);
    }
    if (has_failed(result)) return NULL;
    assign(&registers[step.target], result);
  }
}

// Not inlined, so that its arrays have left the stack before a fallback runs.
__attribute__((noinline)) static PyObject *run(const Plan *plan, PyObject *args, PyObject *keywords, bool *is_accepted) {
  Value registers[plan->register_count];
  Value *variables = registers + plan->constant_count;
  size_t variable_count = plan->register_count - plan->constant_count;
  __builtin_memcpy(registers, plan->constants, plan->constant_count * sizeof(Value));
  __builtin_memset(variables, 0, variable_count * sizeof(Value));
  variables[0] = copy((Value){.kind = OBJECT, .object = args});
  variables[1] = copy((Value){.kind = OBJECT, .object = keywords ? keywords : &_Py_NoneStruct});
  uint64_t block[(plan->parameter_bytes + sizeof(CUlaunchConfig)) / sizeof(uint64_t)];
  __builtin_memset(block, 0, sizeof block);

  PyObject *result = execute(plan, registers, (char *)block, is_accepted);
  for (size_t index = 0; index < variable_count; index++) release(variables[index]);
  return result;
}

// `self` is a tuple of the plan's capsule and all that it points into. So the garbage collector sees those.
static PyObject *fast_path(PyObject *self, PyObject *args, PyObject *keywords) {
  const Plan *plan = PyCapsule_GetPointer(PyTuple_GetItem(self, 0), NULL);
  bool is_accepted = false;
  PyObject *result = run(plan, args, keywords, &is_accepted);
  if (result) return result;
  if (PyErr_Occurred()) {
    if (is_accepted || !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
  }
  if (is_accepted) return PyErr_Format(PyExc_ValueError, "the plan is damaged: it failed after it took the call");
  return PyObject_Call(plan->fallback, args, keywords);
}

// Why running an instruction would not be safe, or NULL.
static const char *fault_in_instruction(const Plan *plan, size_t index) {
  const Instruction step = plan->instructions[index];
  if (step.opcode >= OPCODE_COUNT) return "an opcode is unknown";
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
    if (size_at >= plan->constant_count || plan->constants[size_at].kind != INTEGER) return "a size is no constant";
    int64_t size = plan->constants[size_at].number;
    int64_t room = (int64_t)(plan->parameter_bytes + offsetof(CUlaunchConfig, attributes)) - (int64_t)target;
    if (size < 0 || size > room) return "a value lies outside the block";
  }
  return NULL;
}

static const char *fault_in_plan(const Plan *plan) {
  const Driver *driver = &plan->driver;
  if (plan->register_count < plan->constant_count + 2) return "it has too few registers";
  if (plan->register_count > MAX_REGISTERS) return "it has too many registers";
  if (plan->parameter_bytes > MAX_PARAMETER_BYTES || plan->parameter_bytes % 8) return "the block has a wrong size";
  if (plan->parameter_count > MAX_PARAMETERS) return "it has too many parameters";
  if (!driver->cuLaunchKernelEx || !driver->cuCtxGetCurrent || !driver->cuCtxPushCurrent || !driver->cuCtxPopCurrent) {
    return "a function of the driver is missing";
  }
  for (size_t index = 0; index < plan->parameter_count; index++) {
    if (plan->parameter_offsets[index] > plan->parameter_bytes) return "a parameter lies outside the block";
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

// The module

// The items in a bytes object, or NULL.
static const void *items_in(PyObject *bytes, size_t item_size, size_t *count) {
  char *data;
  Py_ssize_t size;
  if (PyBytes_AsStringAndSize(bytes, &data, &size)) return NULL;
  *count = (size_t)size / item_size;
  return (size_t)size % item_size ? NULL : data;
}

static void free_plan(PyObject *capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *make_function(PyObject *module, PyObject *args, PyObject *keywords) {
  static PyMethodDef definition = {"launch", fast_path, METH_VARARGS | METH_KEYWORDS, NULL};
  PyObject *instructions, *operands, *constants, *offsets, *attributes, *driver, *fallback;
  Py_ssize_t register_count, parameter_bytes;
  if (!PyArg_ParseTuple(args, "SSO!nnSSSO", &instructions, &operands, &PyTuple_Type, &constants, &register_count,
                        &parameter_bytes, &offsets, &attributes, &driver, &fallback)) {
    return NULL;
  }
  if (constants->type != &PyTuple_Type) return PyErr_Format(PyExc_ValueError, "the constants must be a plain tuple");
  size_t constant_count = (size_t)PyObject_Size(constants), driver_count;
  Plan *plan = PyMem_Calloc(1, sizeof(Plan) + constant_count * sizeof(Value));
  if (!plan) return PyErr_NoMemory();
  for (size_t index = 0; index < constant_count; index++) {
    PyObject *constant = PyTuple_GetItem(constants, (Py_ssize_t)index);
    Py_IncRef(constant);
    plan->constants[index] = from_object(constant);
    release(plan->constants[index]);
  }
  plan->constant_count = constant_count;
  plan->register_count = (size_t)register_count;
  plan->parameter_bytes = (size_t)parameter_bytes;
  plan->fallback = fallback;
  plan->instructions = items_in(instructions, sizeof(Instruction), &plan->instruction_count);
  plan->operands = items_in(operands, sizeof(uint32_t), &plan->operand_count);
  plan->parameter_offsets = items_in(offsets, sizeof(uint32_t), &plan->parameter_count);
  plan->attributes = items_in(attributes, CU_LAUNCH_ATTRIBUTE_BYTES, &plan->attribute_count);
  const Driver *addresses = items_in(driver, sizeof(Driver), &driver_count);

  const char *fault = "a part is cut short";
  if (plan->instructions && plan->operands && plan->parameter_offsets && plan->attributes && addresses && driver_count) {
    plan->driver = *addresses;
    fault = fault_in_plan(plan);
  }
  PyObject *capsule = fault ? NULL : PyCapsule_New(plan, NULL, free_plan);
  if (!capsule) {
    PyMem_Free(plan);
    return fault ? PyErr_Format(PyExc_ValueError, "the plan is refused: %s", fault) : NULL;
  }
  PyObject *self = Py_BuildValue("NO", capsule, args);
  if (!self) return NULL;
  PyObject *function = PyCFunction_NewEx(&definition, self, NULL);
  Py_DecRef(self);
  return function;
}

static PyMethodDef methods[] = {
    {"make_function", make_function, METH_VARARGS | METH_KEYWORDS,
     "make_function(instructions, operands, constants, register_count, parameter_bytes, parameter_offsets, "
     "attributes, driver, fallback)"},
    {NULL, NULL, 0, NULL},
};

// It has no state, so the launchers of several packages can share a process.
static PyModuleDef module = {.object = {.references = 1}, .name = "lux_launcher", .methods = methods};

__attribute__((visibility("default"))) PyObject *PyInit_lux_launcher(void) { return PyModuleDef_Init(&module); }
