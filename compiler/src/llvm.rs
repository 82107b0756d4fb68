//! Machine IR to PTX. The only module that knows LLVM.

use crate::machine::{Asm, Binary, Compare, Effect, Function, Op, Register};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, TargetMachine, TargetTriple};
use inkwell::types::{AnyType, BasicMetadataTypeEnum, BasicType, BasicTypeEnum};
use inkwell::values::{BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, PhiValue, PointerValue};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate, OptimizationLevel};
use rustc_hash::FxHashMap;
use std::sync::Once;
use warploom_dsl::ssa::{Block, Inst, Kind, Value};
use warploom_targets::Target;

const KERNEL_CALLING_CONVENTION: u32 = 71;
const SHARED_ADDRESS_SPACE: u16 = 3;

/// Machine IR comes unrolled and free of repeats, so the full pipeline would only cost time. Hoisting is left to
/// ptxas, which knows how many registers there are.
const PASSES: &str = "function(mem2reg,instcombine<no-verify-fixpoint>,dce)";

type Built<T> = Result<T, BuilderError>;

pub fn to_ptx(function: &Function, target: &Target) -> String {
    with_module(function, target, |module, machine| {
        let buffer =
            machine.write_to_memory_buffer(module, FileType::Assembly).expect("LLVM emits PTX for a valid module");
        let text = String::from_utf8_lossy(buffer.as_slice());
        let lines =
            text.trim_end_matches('\0').lines().filter(|line| !line.ends_with("inline asm") && !line.trim().is_empty());
        lines.flat_map(|line| [line, "\n"]).collect()
    })
}

pub fn to_text(function: &Function, target: &Target) -> String {
    with_module(function, target, |module, _| module.print_to_string().to_string())
}

fn with_module(function: &Function, target: &Target, emit: impl FnOnce(&Module, &TargetMachine) -> String) -> String {
    let (context, machine) = (Context::create(), target_machine(target, function.ptx_version));
    let module = context.create_module("kernel");
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let mut translator = Translator {
        context: &context,
        builder: context.create_builder(),
        entry: declare(&context, &module, function),
        module: &module,
        types: &function.program.types,
        values: vec![None; function.program.types.len()],
        variables: FxHashMap::default(),
    };
    translator.body(&function.program.body).expect("verified machine IR translates");
    module.run_passes(PASSES, &machine, PassBuilderOptions::create()).expect("the pass list is valid");
    emit(&module, &machine)
}

fn target_machine(target: &Target, ptx_version: u32) -> TargetMachine {
    static INITIALIZE: Once = Once::new();
    INITIALIZE.call_once(|| inkwell::targets::Target::initialize_nvptx(&InitializationConfig::default()));
    let triple = TargetTriple::create("nvptx64-nvidia-cuda");
    let features = format!("+ptx{ptx_version}");
    // With no optimisation at all, copies stay between the wgmmas and ptxas serialises them.
    let level = OptimizationLevel::Less;
    inkwell::targets::Target::from_triple(&triple)
        .expect("LLVM has the NVPTX back end")
        .create_target_machine(&triple, &target.ptx_name(), &features, level, RelocMode::Default, CodeModel::Default)
        .expect("LLVM knows every target")
}

fn flag(context: &Context, name: &str, value: u64) -> Attribute {
    context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value)
}

fn llvm_type(context: &Context, register: Register) -> BasicTypeEnum<'_> {
    match register {
        Register::Predicate => context.bool_type().into(),
        Register::I32 => context.i32_type().into(),
        Register::I64 => context.i64_type().into(),
        Register::F32 => context.f32_type().into(),
    }
}

fn declare<'c>(context: &'c Context, module: &Module<'c>, function: &Function) -> FunctionValue<'c> {
    let pointer = context.ptr_type(AddressSpace::default()).into();
    let params: Vec<BasicMetadataTypeEnum> = function
        .params
        .iter()
        .map(|param| param.map_or(pointer, |register| llvm_type(context, register).into()))
        .collect();
    let entry = module.add_function(&function.name, context.void_type().fn_type(&params, false), None);
    entry.set_call_conventions(KERNEL_CALLING_CONVENTION);
    let describe = |key: &str, value: String| {
        entry.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, &value))
    };
    // ptxas drops `setmaxnreg` unless both bounds are given.
    describe("nvvm.maxntid", function.threads.to_string());
    describe("nvvm.minctasm", function.blocks_per_sm.to_string());
    if function.cluster > 1 {
        describe("nvvm.cluster_dim", format!("{},1,1", function.cluster));
    }
    entry.add_attribute(AttributeLoc::Function, flag(context, "convergent", 0));
    let map = context.i8_type().array_type(128).as_any_type_enum();
    let by_value = context.create_type_attribute(Attribute::get_named_enum_kind_id("byval"), map);
    for (at, _) in (0..).zip(&function.params).filter(|(_, param)| param.is_none()) {
        // Without `grid_constant` the map is copied to the stack.
        for attribute in
            [by_value, flag(context, "align", 64), context.create_string_attribute("nvvm.grid_constant", "")]
        {
            entry.add_attribute(AttributeLoc::Param(at), attribute);
        }
    }
    entry
}

struct Translator<'a, 'c> {
    context: &'c Context,
    module: &'a Module<'c>,
    builder: Builder<'c>,
    entry: FunctionValue<'c>,
    types: &'a [Register],
    values: Vec<Option<BasicValueEnum<'c>>>,
    variables: FxHashMap<u32, PointerValue<'c>>,
}

impl<'c> Translator<'_, 'c> {
    fn body(&mut self, body: &Block<Op>) -> Built<()> {
        self.builder.position_at_end(self.context.append_basic_block(self.entry, ""));
        let mut variables = Vec::new();
        body.walk(&mut |inst| {
            variables.extend(inst.op().and_then(|op| if let Op::Set(id) = op { Some(*id) } else { None }))
        });
        variables.sort_unstable();
        variables.dedup();
        for variable in variables {
            self.variables.insert(variable, self.builder.build_alloca(self.context.i32_type(), "")?);
        }
        self.block(body)?;
        self.builder.build_return(None).map(drop)
    }

    fn value(&self, value: Value) -> BasicValueEnum<'c> {
        self.values[value.index()].expect("values are defined before use")
    }

    fn define(&mut self, values: &[Value], translated: impl IntoIterator<Item = BasicValueEnum<'c>>) {
        values.iter().zip(translated).for_each(|(value, translated)| self.values[value.index()] = Some(translated));
    }

    fn phis(&mut self, values: &[Value]) -> Built<Vec<PhiValue<'c>>> {
        let phi = |value: &Value| self.builder.build_phi(llvm_type(self.context, self.types[value.index()]), "");
        let phis: Vec<PhiValue> = values.iter().map(phi).collect::<Built<_>>()?;
        self.define(values, phis.iter().map(|phi| phi.as_basic_value()));
        Ok(phis)
    }

    fn block(&mut self, block: &Block<Op>) -> Built<()> {
        block.insts.iter().try_for_each(|inst| match &inst.kind {
            Kind::Op(op) => {
                let args: Vec<_> = inst.args.iter().map(|&arg| self.value(arg)).collect();
                let results = self.operation(op, inst, &args)?;
                self.define(&inst.results, results);
                Ok(())
            }
            Kind::For(body) => self.repeat(inst, body),
            Kind::If(arms) => self.branch(inst, arms),
        })
    }

    /// Tests at the top, so that results need no merging: a copy of an accumulator in flight would serialise `wgmma`.
    fn repeat(&mut self, inst: &Inst<Op>, body: &Block<Op>) -> Built<()> {
        let before = self.builder.get_insert_block().expect("a block is open");
        let [head, inside, after] = [(); 3].map(|()| self.context.append_basic_block(self.entry, ""));
        self.builder.build_unconditional_branch(head)?;
        self.builder.position_at_end(head);
        let phis = self.phis(&body.params)?;
        let index = phis[0].as_basic_value().into_int_value();
        let more =
            self.builder.build_int_compare(IntPredicate::SLT, index, self.value(inst.args[1]).into_int_value(), "")?;
        self.builder.build_conditional_branch(more, inside, after)?;
        self.builder.position_at_end(inside);
        self.block(body)?;
        let next = self.builder.build_int_nsw_add(index, index.get_type().const_int(1, false), "")?;
        let last = self.builder.get_insert_block().expect("a block is open");
        self.builder.build_unconditional_branch(head)?;
        phis[0].add_incoming(&[(&self.value(inst.args[0]), before), (&next, last)]);
        for ((phi, &initial), &yielded) in phis[1..].iter().zip(&inst.args[2..]).zip(&body.yields) {
            phi.add_incoming(&[(&self.value(initial), before), (&self.value(yielded), last)]);
        }
        self.builder.position_at_end(after);
        self.define(&inst.results, phis[1..].iter().map(|phi| phi.as_basic_value()));
        Ok(())
    }

    fn branch(&mut self, inst: &Inst<Op>, arms: &[Block<Op>; 2]) -> Built<()> {
        let [then, otherwise, after] = [(); 3].map(|()| self.context.append_basic_block(self.entry, ""));
        self.builder.build_conditional_branch(self.value(inst.args[0]).into_int_value(), then, otherwise)?;
        let mut ends = Vec::new();
        for (arm, start) in arms.iter().zip([then, otherwise]) {
            self.builder.position_at_end(start);
            self.block(arm)?;
            ends.push(self.builder.get_insert_block().expect("a block is open"));
            self.builder.build_unconditional_branch(after)?;
        }
        self.builder.position_at_end(after);
        for (at, phi) in self.phis(&inst.results)?.into_iter().enumerate() {
            phi.add_incoming(&[(&self.value(arms[0].yields[at]), ends[0]), (&self.value(arms[1].yields[at]), ends[1])]);
        }
        Ok(())
    }

    fn operation(&self, op: &Op, inst: &Inst<Op>, args: &[BasicValueEnum<'c>]) -> Built<Vec<BasicValueEnum<'c>>> {
        let builder = &self.builder;
        let result_type = || llvm_type(self.context, self.types[inst.results[0].index()]);
        let address =
            |pointer| builder.build_ptr_to_int(pointer, result_type().into_int_type(), "").map(BasicValueEnum::from);
        let result = match op {
            Op::Asm(asm) => return self.asm(asm, inst, args),
            Op::Set(variable) => return builder.build_store(self.variables[variable], args[0]).map(|_| Vec::new()),
            Op::Get(variable) => builder.build_load(result_type(), self.variables[variable], "")?,
            Op::Constant(bits) => match result_type() {
                BasicTypeEnum::IntType(integer) => integer.const_int(*bits, false).into(),
                float => builder.build_bit_cast(self.context.i32_type().const_int(*bits, false), float, "")?,
            },
            Op::Param(at) => match self.entry.get_nth_param(*at).expect("the entry has this parameter") {
                BasicValueEnum::PointerValue(map) => address(map)?,
                value => value,
            },
            Op::SharedBase => {
                let bytes = self.context.i8_type().array_type(0);
                let shared =
                    self.module.add_global(bytes, Some(AddressSpace::from(SHARED_ADDRESS_SPACE)), "shared_memory");
                shared.set_linkage(Linkage::External);
                shared.set_alignment(1024);
                address(shared.as_pointer_value())?
            }
            Op::Binary(binary) => self.binary(*binary, args[0], args[1])?,
            Op::Compare(compare) => self.compare(*compare, args[0], args[1])?,
            Op::Select => builder.build_select(args[0].into_int_value(), args[1], args[2], "")?,
            Op::Fma => self.intrinsic("llvm.fma", args)?,
            Op::Negate => builder.build_float_neg(args[0].into_float_value(), "")?.into(),
            Op::Resize { signed } => builder
                .build_int_cast_sign_flag(args[0].into_int_value(), result_type().into_int_type(), *signed, "")?
                .into(),
            Op::Reinterpret => builder.build_bit_cast(args[0], result_type(), "")?,
            Op::Field { offset, bits } => {
                let constant = |value: u32| self.context.i32_type().const_int(value.into(), false);
                let shifted = builder.build_right_shift(args[0].into_int_value(), constant(*offset), false, "")?;
                builder.build_and(shifted, constant((1 << bits) - 1), "")?.into()
            }
        };
        Ok(vec![result])
    }

    fn intrinsic(&self, name: &str, args: &[BasicValueEnum<'c>]) -> Built<BasicValueEnum<'c>> {
        let declared =
            Intrinsic::find(name).and_then(|found| found.get_declaration(self.module, &[args[0].get_type()]));
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        Ok(self
            .builder
            .build_call(declared.expect("a generic intrinsic"), &args, "")?
            .try_as_basic_value()
            .unwrap_basic())
    }

    fn binary(&self, op: Binary, left: BasicValueEnum<'c>, right: BasicValueEnum<'c>) -> Built<BasicValueEnum<'c>> {
        use inkwell::values::InstructionOpcode as Code;
        let code = match (op, left.is_float_value()) {
            (Binary::Min, true) => return self.intrinsic("llvm.minnum", &[left, right]),
            (Binary::Max, true) => return self.intrinsic("llvm.maxnum", &[left, right]),
            (Binary::Min, false) => return self.intrinsic("llvm.smin", &[left, right]),
            (Binary::Max, false) => return self.intrinsic("llvm.smax", &[left, right]),
            (Binary::MinUnsigned, _) => return self.intrinsic("llvm.umin", &[left, right]),
            (Binary::MaxUnsigned, _) => return self.intrinsic("llvm.umax", &[left, right]),
            (Binary::Add, true) => Code::FAdd,
            (Binary::Sub, true) => Code::FSub,
            (Binary::Mul, true) => Code::FMul,
            (Binary::Div, true) => Code::FDiv,
            (Binary::Add, false) => Code::Add,
            (Binary::Sub, false) => Code::Sub,
            (Binary::Mul, false) => Code::Mul,
            (Binary::Div, false) => Code::SDiv,
            (Binary::DivUnsigned, _) => Code::UDiv,
            (Binary::And, _) => Code::And,
            (Binary::Or, _) => Code::Or,
            (Binary::Xor, _) => Code::Xor,
            (Binary::Shl, _) => Code::Shl,
            (Binary::Shr, _) => Code::AShr,
            (Binary::ShrUnsigned, _) => Code::LShr,
        };
        self.builder.build_binop(code, left, right, "")
    }

    fn compare(&self, op: Compare, left: BasicValueEnum<'c>, right: BasicValueEnum<'c>) -> Built<BasicValueEnum<'c>> {
        let (integer, float) = match op {
            Compare::Equal => (IntPredicate::EQ, FloatPredicate::OEQ),
            Compare::NotEqual => (IntPredicate::NE, FloatPredicate::UNE),
            Compare::Less => (IntPredicate::SLT, FloatPredicate::OLT),
            Compare::LessUnsigned => (IntPredicate::ULT, FloatPredicate::OLT),
            Compare::LessEqual => (IntPredicate::SLE, FloatPredicate::OLE),
            Compare::LessEqualUnsigned => (IntPredicate::ULE, FloatPredicate::OLE),
        };
        let result = match left {
            BasicValueEnum::FloatValue(left) => {
                self.builder.build_float_compare(float, left, right.into_float_value(), "")
            }
            _ => self.builder.build_int_compare(integer, left.into_int_value(), right.into_int_value(), ""),
        };
        result.map(|result| result.as_basic_value_enum())
    }

    fn asm(&self, asm: &Asm, inst: &Inst<Op>, args: &[BasicValueEnum<'c>]) -> Built<Vec<BasicValueEnum<'c>>> {
        let class = |value: &Value| match self.types[value.index()] {
            Register::Predicate => "b",
            Register::I32 => "r",
            Register::I64 => "l",
            Register::F32 => "f",
        };
        let ordered = asm.effect == Effect::Ordered;
        let constraints: Vec<String> = (inst.results.iter().map(|result| format!("={}", class(result))))
            .chain(inst.args[..args.len() - asm.tied].iter().map(|arg| class(arg).to_owned()))
            .chain((0..asm.tied).map(|result| result.to_string()))
            .chain(ordered.then(|| "~{memory}".to_owned()))
            .collect();
        let params: Vec<BasicMetadataTypeEnum> = args.iter().map(|arg| arg.get_type().into()).collect();
        let results: Vec<_> =
            inst.results.iter().map(|result| llvm_type(self.context, self.types[result.index()])).collect();
        let signature = match results[..] {
            [] => self.context.void_type().fn_type(&params, false),
            [only] => only.fn_type(&params, false),
            _ => self.context.struct_type(&results, false).fn_type(&params, false),
        };
        let callee = self.context.create_inline_asm(
            signature,
            asm.text.clone(),
            constraints.join(","),
            ordered,
            false,
            None,
            false,
        );
        let args: Vec<BasicMetadataValueEnum> = args.iter().map(|&arg| arg.into()).collect();
        let call = self.builder.build_indirect_call(signature, callee, &args, "")?;
        // A `memory` of 0 means that it touches none.
        let attributes: &[&str] = match asm.effect {
            Effect::None => &["nounwind", "willreturn", "memory"],
            Effect::Collective => &["nounwind", "willreturn", "memory", "convergent"],
            Effect::Ordered => &["nounwind", "convergent"],
        };
        attributes.iter().for_each(|name| call.add_attribute(AttributeLoc::Function, flag(self.context, name, 0)));
        match call.try_as_basic_value().basic() {
            Some(BasicValueEnum::StructValue(all)) => {
                (0..results.len() as u32).map(|at| self.builder.build_extract_value(all, at, "")).collect()
            }
            one => Ok(one.into_iter().collect()),
        }
    }
}
