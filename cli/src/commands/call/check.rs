//! Holds a call to the published contract, so that a mistake is seen now and not in `;poison`.

use std::error::Error;

use anyhow::{anyhow, bail};
use boon::{Compiler, Draft, Format, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Map, Value, json};
use waypost_client::contract::{Contract, Operation, same_name};

use crate::outcome::WrongCall;

const DOCUMENT: &str = "urn:waypost:call";

/// Returns the operation that is called.
pub(super) fn call<'a>(
    contract: &'a Contract,
    label: &str,
    values: &Map<String, Value>,
) -> anyhow::Result<&'a Operation> {
    let Some(operation) = contract.operation(label) else {
        let known = listed(contract.operations.iter().map(|operation| &operation.name));
        bail!(WrongCall(format!("{} has no operation {label:?}; it has {known}", contract.name)));
    };
    let wrong = |cause: String| WrongCall(format!("{}: {cause}; nothing was sent", operation.name));
    let mut given = Map::new();
    for (name, value) in values {
        let arguments = || operation.arguments.iter();
        let Some(argument) = arguments().find(|argument| same_name(&argument.name, name)) else {
            let known = listed(arguments().map(|argument| &argument.name));
            bail!(wrong(format!("there is no argument {name:?} (it takes {known})")));
        };
        if given.insert(argument.name.clone(), value.clone()).is_some() {
            bail!(wrong(format!("argument {} is given twice", argument.name)));
        }
    }
    for argument in &operation.arguments {
        match given.get(&argument.name) {
            None if argument.required => {
                bail!(wrong(format!("argument {} is missing", argument.name)));
            }
            Some(Value::Null) if !argument.required => drop(given.remove(&argument.name)),
            _ => {}
        }
    }
    match mismatch(contract, operation, &given.into())? {
        Some(cause) => bail!(wrong(cause)),
        None => Ok(operation),
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<&str> = names.map(String::as_str).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn mismatch(
    contract: &Contract,
    operation: &Operation,
    given: &Value,
) -> anyhow::Result<Option<String>> {
    let arguments = operation.arguments.iter();
    let properties: Map<String, Value> =
        arguments.map(|argument| (argument.name.clone(), argument.schema.clone())).collect();
    let schema = json!({ "properties": properties, "$defs": contract.definitions });

    let mut compiler = Compiler::new();
    compiler.set_default_draft(Draft::V2020_12);
    // The schema comes from another machine, and must not make this one open a file.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    compiler.enable_format_assertions();
    INTEGERS.into_iter().for_each(|format| compiler.register_format(format));
    let mut schemas = Schemas::new();
    let unusable = |cause: boon::CompileError| {
        anyhow!("the contract's schema is unusable ({cause}); try --no-check")
    };
    compiler.add_resource(DOCUMENT, schema).map_err(unusable)?;
    let index = compiler.compile(DOCUMENT, &mut schemas).map_err(unusable)?;
    Ok(schemas.validate(given, index).err().map(|error| first_cause(&error)))
}

fn first_cause(mut error: &ValidationError<'_, '_>) -> String {
    while let Some(cause) = error.causes.first() {
        error = cause;
    }
    let place = error.instance_location.to_string();
    format!("argument {}: {}", place.trim_start_matches('/'), error.kind)
}

/// JSON Schema itself knows neither these ranges, nor that `1.0` is no integer to a host.
const INTEGERS: [Format; 8] = [
    Format { name: "int8", func: fits::<i8> },
    Format { name: "int16", func: fits::<i16> },
    Format { name: "int32", func: fits::<i32> },
    Format { name: "int64", func: fits::<i64> },
    Format { name: "uint8", func: fits::<u8> },
    Format { name: "uint16", func: fits::<u16> },
    Format { name: "uint32", func: fits::<u32> },
    Format { name: "uint64", func: fits::<u64> },
];

fn fits<T: TryFrom<i128>>(value: &Value) -> Result<(), Box<dyn Error>> {
    match value.as_number().map(|number| number.as_i128().map(T::try_from)) {
        None | Some(Some(Ok(_))) => Ok(()),
        Some(_) => Err("it is out of range, or not written as a whole number".into()),
    }
}
