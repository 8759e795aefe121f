#include "codegen/llvm_module.h"

#include "support/arena.h"

#include <mlir-c/Conversion.h>
#include <mlir-c/Pass.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>

MlirModule module_of_function(MlirOperation function) {
  MlirModule module = mlirModuleCreateEmpty(mlirOperationGetLocation(function));
  mlirOperationRemoveFromParent(function);
  mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), function);
  return module;
}

LLVMModuleRef llvm_module_create(MlirModule module, LLVMContextRef context) {
  mlirRegisterAllLLVMTranslations(mlirModuleGetContext(module));
  MlirPassManager manager = mlirPassManagerCreate(mlirModuleGetContext(module));
  mlirPassManagerEnableVerifier(manager, false); // the translation verifies what comes out
  const MlirPass passes[] = {
      mlirCreateConversionSCFToControlFlowPass(), mlirCreateConversionArithToLLVMConversionPass(),
      mlirCreateConversionConvertFuncToLLVMPass(), mlirCreateConversionConvertControlFlowToLLVMPass()};
  for (int i = 0; i < COUNT_OF(passes); i++)
    mlirPassManagerAddOwnedPass(manager, passes[i]);
  MlirLogicalResult converted = mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module));
  mlirPassManagerDestroy(manager);
  if (mlirLogicalResultIsFailure(converted))
    return NULL;
  return mlirTranslateModuleToLLVMIR(mlirModuleGetOperation(module), context);
}
