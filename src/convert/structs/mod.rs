//! serde types as JSON values and as hashes.

mod digest;
mod fields;
mod json;
mod read;
mod verify;
mod write;

pub use json::Json;

pub use self::fields::Fields;

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytes::Buf;
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::convert::tests::push_pairs;
    use crate::convert::{FromReply, ToFields, decode, push_arg};
    use crate::error::Result;
    use crate::resp::{Args, Output};

    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    enum Plan {
        Free,
        Paid { seats: u8 },
    }

    #[derive(Serialize, Deserialize, Debug, PartialEq)]
    struct Account {
        name: String,
        balance: f64,
        active: bool,
        email: Option<String>,
        tags: Vec<String>,
        plan: Plan,
        next: Option<Plan>,
        extra: Json<serde_json::Value>,
    }

    #[derive(Deserialize, Debug)]
    struct Age {
        age: u8,
    }

    /// Reads back arguments as the array of strings that they are on the wire.
    fn echo<T: FromReply>(args: &Args) -> Result<T> {
        let mut output = Output::default();
        output.push(args);
        decode(&output.copy_to_bytes(output.remaining()))
    }

    fn written<S>(fields: impl ToFields<S>) -> Result<Args> {
        let mut args = Args::default();
        push_pairs(&mut args, fields).map(|_| args)
    }

    #[test]
    fn a_struct_is_stored_as_plain_fields_and_comes_back_equal() {
        let account = Account {
            name: "12".into(),
            balance: f64::INFINITY,
            active: true,
            email: None,
            tags: vec!["a".into()],
            plan: Plan::Free,
            next: Some(Plan::Paid { seats: 3 }),
            extra: Json("7".into()),
        };
        let args = written(Fields(&account)).unwrap();
        assert_eq!(
            echo::<Vec<String>>(&args).unwrap().join(" "),
            r#"name 12 balance inf active 1 tags ["a"] plan Free next {"Paid":{"seats":3}} extra "7""#
        );
        assert_eq!(echo::<Fields<Account>>(&args).unwrap().0, account);

        let map = BTreeMap::from([(1u8, 'a'), (2, 'b')]);
        assert_eq!(
            echo::<Fields<BTreeMap<u8, char>>>(&written(Fields(&map)).unwrap()).unwrap().0,
            map
        );
    }

    #[test]
    fn what_is_no_hash_is_refused() {
        assert!(written(Fields([1, 2])).is_err());
        assert!(written(Fields(BTreeMap::from([("a", f64::NAN)]))).is_err());
        assert!(
            echo::<Fields<BTreeMap<String, serde_json::Value>>>(&Args::of(["a", "1"])).is_err()
        );
    }

    #[test]
    fn a_missing_hash_is_none() {
        assert!(echo::<Option<Fields<Age>>>(&Args::default()).unwrap().is_none());
        let found = echo::<Option<Fields<Age>>>(&Args::of(["other", "x", "age", "7"]));
        assert_eq!(found.unwrap().unwrap().0.age, 7);
    }

    #[test]
    fn errors_name_the_field_and_never_the_value() {
        let hash = |words: &[&str]| echo::<Fields<Age>>(&Args::of(words)).unwrap_err().to_string();
        assert_eq!(
            hash(&["age", "hunter2"]),
            "expected u8, got a string that u8 cannot represent, in the field `age`"
        );
        assert_eq!(hash(&["hunter2", "1"]), "expected the field `age`, got a hash without it");

        for (text, reason) in [
            (r#"{"age":"hunter2"}"#, "a JSON string value in place of u8"),
            (r#"{"age":"a, expected hunter2"}"#, "a JSON string value in place of u8"),
            (r#"{"hunter2":1}"#, "missing field `age`"),
            ("hunter2", "not JSON"),
        ] {
            let error = format!("{:?}", echo::<(Json<Age>,)>(&Args::of([text])).unwrap_err());
            assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn json_refuses_a_float_that_it_would_turn_into_null() {
        let args = &mut Args::default();
        assert!(push_arg(args, &Json([None, Some(1.5)])).is_ok());
        assert!(push_arg(args, &Json([None, Some(f32::INFINITY)])).is_err());
        assert!(written(Fields(BTreeMap::from([("a", vec![f64::NAN])]))).is_err());
    }

    #[test]
    fn json_comes_back_equal() {
        let value = Json((Plan::Paid { seats: 2 }, 0.1 + 0.2));
        let mut args = Args::default();
        push_arg(&mut args, &value).unwrap();
        assert_eq!(echo::<(Json<(Plan, f64)>,)>(&args).unwrap().0, value);
    }
}
