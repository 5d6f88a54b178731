//! Bounds on the work that a schema's `$ref`s can cause. A few hundred bytes of them can stand for a tree of any size.

use serde_json::Value;

/// How many references and subschemas may lie inside one another.
const MAX_DEPTH: usize = 256;
const MAX_STEPS: usize = 1_000_000;
/// The most values in a schema that is written out.
const MAX_VALUES: usize = 50_000;

/// Those whose schemas apply to a value's items or properties, and not to the value.
const OF_CHILDREN: [&str; 7] = [
    "items",
    "prefixItems",
    "additionalItems",
    "contains",
    "additionalProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Why a schema from a stranger is refused, if it is too large once written out, or has references that are not plain.
pub(crate) fn fault_of_references(schema: &Value) -> Option<&'static str> {
    Walk::of(schema, MAX_VALUES)
        .write_out(schema, 0, &mut Vec::new())
        .err()
}

/// Whether checking this value takes bounded work. A schema that refers to itself can double that at each level.
pub(crate) fn is_affordable(schema: &Value, value: &Value) -> bool {
    Walk::of(schema, MAX_STEPS).apply(schema, value, 0).is_ok()
}

struct Walk<'s> {
    root: &'s Value,
    steps_left: usize,
}

type Walked = Result<(), &'static str>;

/// The items of a list, or the values of an object.
fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(|keys| keys.values()))
}

impl<'s> Walk<'s> {
    fn of(root: &'s Value, steps_left: usize) -> Self {
        Self { root, steps_left }
    }

    fn step(&mut self, depth: usize) -> Walked {
        if self.steps_left == 0 || depth > MAX_DEPTH {
            return Err("it is too large or too deep once its `$ref`s are written out");
        }
        self.steps_left -= 1;
        Ok(())
    }

    fn id_keyword(&self) -> &'static str {
        match self.root["$schema"].as_str() {
            Some(draft) if draft.contains("draft-04") => "id",
            _ => "$id",
        }
    }

    fn target(&self, reference: &str) -> Option<&'s Value> {
        self.root.pointer(reference.strip_prefix('#')?)
    }

    /// `open` are the references that are being written out. One that comes again among them is left as it is.
    fn write_out(&mut self, schema: &'s Value, depth: usize, open: &mut Vec<&'s str>) -> Walked {
        const NOT_PLAIN: &str =
            "it may refer only by a `$ref` that is a path from its root, such as `#/$defs/name`";
        self.step(depth)?;
        let has = |key: &&str| schema[key].is_string();
        let moves_root = !std::ptr::eq(schema, self.root) && has(&self.id_keyword());
        if moves_root || ["$dynamicRef", "$recursiveRef"].iter().any(has) {
            return Err(NOT_PLAIN);
        }

        if let Some(reference) = schema["$ref"].as_str()
            && !open.contains(&reference)
        {
            let target = self.target(reference).filter(|_| !reference.contains('%'));
            open.push(reference);
            self.write_out(target.ok_or(NOT_PLAIN)?, depth + 1, open)?;
            open.pop();
        }
        children(schema).try_for_each(|inner| self.write_out(inner, depth + 1, open))
    }

    /// Goes wherever a validator might. `schema` may be a list of schemas.
    fn apply(&mut self, schema: &'s Value, value: &Value, depth: usize) -> Walked {
        self.step(depth)?;
        let Value::Object(keys) = schema else {
            return children(schema).try_for_each(|inner| self.apply(inner, value, depth));
        };
        let depth = depth + 1;
        for (key, inner) in keys {
            match key.as_str() {
                "$ref" => {
                    if let Some(target) =
                        inner.as_str().and_then(|reference| self.target(reference))
                    {
                        self.apply(target, value, depth)?;
                    }
                }
                "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => {
                    self.apply(inner, value, depth)?
                }
                "dependentSchemas" | "dependencies" => {
                    children(inner).try_for_each(|inner| self.apply(inner, value, depth))?;
                }
                "propertyNames" => self.apply(inner, &Value::Null, depth)?,
                "properties" => {
                    for (name, child) in value.as_object().into_iter().flatten() {
                        self.apply(&inner[name], child, depth)?;
                    }
                }
                "patternProperties" => {
                    for inner in children(inner) {
                        children(value).try_for_each(|child| self.apply(inner, child, depth))?;
                    }
                }
                key if OF_CHILDREN.contains(&key) => {
                    children(value).try_for_each(|child| self.apply(inner, child, depth))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
