//! The rules for a command's variables.

use crate::v1::environment::variable::Type;
use crate::v1::{CommandInfo, Secret, secret};

/// The error is the name of the first variable at fault, and what is wrong with it.
pub fn check(command: &CommandInfo) -> Result<(), (&str, &'static str)> {
    for variable in command.environment.iter().flat_map(|environment| &environment.variables) {
        let fault = match (variable.r#type(), &variable.value, &variable.secret) {
            (_, _, Some(secret)) if !is_usable(secret) => "has a secret that lacks what its type names, or has a NUL",
            (Type::Value, Some(_), None) | (Type::Secret, None, Some(_)) => continue,
            (Type::Value, ..) => "must have a 'value', and no 'secret'",
            (Type::Secret, ..) => "must have a 'secret', and no 'value'",
            (Type::Unknown, ..) => "is of an unknown type",
        };
        return Err((&variable.name, fault));
    }
    Ok(())
}

/// Whether it has what its type names and nothing else, and can stand in an environment.
fn is_usable(secret: &Secret) -> bool {
    match (secret.r#type(), &secret.value, &secret.reference) {
        (secret::Type::Value, Some(value), None) => !value.data.contains(&0),
        (secret::Type::Reference, None, Some(_)) | (secret::Type::Unknown, ..) => true,
        _ => false,
    }
}
