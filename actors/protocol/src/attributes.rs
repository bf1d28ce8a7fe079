//! An agent's attributes, from text such as `rack:r1;level:2.5;slots:[1-4]`.

use crate::resources::{Ranges, ResourceError};
use crate::v1::{self, value::Type};

#[derive(Debug, thiserror::Error)]
pub enum AttributeError {
    #[error("{0:?} is not of the form name:value")]
    Form(String),
    #[error("attribute {0:?} is a set, but an attribute must be a number, ranges or text")]
    Set(String),
    #[error("attribute {0:?}: {1}")]
    Ranges(String, ResourceError),
}

/// Reads attributes that are separated by semicolons or line breaks. The form of each value decides its type.
pub fn parse(text: &str) -> Result<Vec<v1::Attribute>, AttributeError> {
    text.split([';', '\n']).map(str::trim).filter(|pair| !pair.is_empty()).map(parse_one).collect()
}

/// The text that [`parse`] reads.
pub fn format(attributes: &[v1::Attribute]) -> String {
    let pair = |v1::Attribute { name, scalar, ranges, text, .. }: &v1::Attribute| {
        let ranges = ranges
            .as_ref()
            .and_then(|ranges| Ranges::new(ranges.range.iter().map(|range| (range.begin, range.end))).ok());
        let value = scalar.map(|scalar| scalar.value.to_string()).or(ranges.map(|ranges| ranges.to_string()));
        format!("{name}:{}", value.or(text.clone().map(|text| text.value)).unwrap_or_default())
    };
    attributes.iter().map(pair).collect::<Vec<_>>().join(";")
}

fn parse_one(pair: &str) -> Result<v1::Attribute, AttributeError> {
    let (name, value) = pair
        .split_once(':')
        .map(|(name, value)| (name.trim().to_owned(), value.trim()))
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .ok_or_else(|| AttributeError::Form(pair.to_owned()))?;
    let typed = |kind: Type| v1::Attribute { name: name.clone(), r#type: kind.into(), ..Default::default() };
    if value.starts_with('{') {
        Err(AttributeError::Set(name))
    } else if value.starts_with('[') {
        let ranges: Ranges = value.parse().map_err(|cause| AttributeError::Ranges(name.clone(), cause))?;
        Ok(v1::Attribute { ranges: Some(ranges.to_wire()), ..typed(Type::Ranges) })
    } else if let Some(value) = value.parse().ok().filter(|number: &f64| number.is_finite()) {
        Ok(v1::Attribute { scalar: Some(v1::value::Scalar { value }), ..typed(Type::Scalar) })
    } else {
        Ok(v1::Attribute { text: Some(v1::value::Text { value: value.to_owned() }), ..typed(Type::Text) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_decides_the_type() {
        let attributes = parse("rack:r1;level:2.5\r\nslots:[1-4, 8-9];;url:a:b;name:nan\n").unwrap();
        let types: Vec<_> = attributes.iter().map(v1::Attribute::r#type).collect();
        assert_eq!(types, [Type::Text, Type::Scalar, Type::Ranges, Type::Text, Type::Text]);
        assert_eq!(attributes[3].text.as_ref().unwrap().value, "a:b");
        for bad in ["rack", "rack:", "zones:{a,b}", "slots:[4-1]"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
