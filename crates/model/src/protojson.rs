//! ProtoJSON's rules, written once: macros that declare messages, oneofs and enums, and readers for scalars.

use std::{borrow::Cow, fmt};

use serde::de::{self, Deserialize, Deserializer, Unexpected, Visitor};

/// Declares a protobuf message. Each field gives its JSON name. `[required]` fields are written even when they hold
/// the default, and `via` names a reader other than [`nullable`].
macro_rules! message {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {$(
            $(#[$doc:meta])*
            $field:ident: $type:ty = $json:literal $([$required:ident])? $(via $reader:ident)?,
        )*}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        $vis struct $name {$($(#[$doc])* pub $field: $type,)*}

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(if message!(@written self.$field $(, $required)?) {
                    map.serialize_entry($json, &self.$field)?;
                })*
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Fields;
                impl<'de> serde::de::Visitor<'de> for Fields {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                        f.write_str("an object")
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                        let mut value = $name::default();
                        while let Some($crate::protojson::Text(key)) = map.next_key()? {
                            $(if key == $json || key == stringify!($field) {
                                value.$field = map.next_value_seed(message!(@seed $type $(, $reader)?))?;
                                continue;
                            })*
                            map.next_value::<serde::de::IgnoredAny>()?;
                        }
                        Ok(value)
                    }
                }
                deserializer.deserialize_map(Fields)
            }
        }
    )*};
    (@written $value:expr, required) => { true };
    (@written $value:expr) => { !$crate::protojson::is_default(&$value) };
    (@seed $type:ty) => { message!(@seed $type, nullable) };
    (@seed $type:ty, $reader:ident) => {{
        struct Seed;
        impl<'de> serde::de::DeserializeSeed<'de> for Seed {
            type Value = $type;

            fn deserialize<D: serde::Deserializer<'de>>(self, deserializer: D) -> Result<$type, D::Error> {
                $crate::protojson::$reader(deserializer)
            }
        }
        Seed
    }};
}

/// Declares a message that holds nothing but a oneof, as an enum. Each case gives its JSON name and its proto name.
/// With `else`, an object that sets no known case reads as that unit variant instead of failing.
macro_rules! oneof {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$doc:meta])* $case:ident($type:ty) = $json:literal $(| $proto:literal)?,)*
        } $(else $other:ident)?
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[allow(clippy::large_enum_variant, reason = "boxing would cost an allocation per event")]
        pub enum $name {
            $($(#[$doc])* $case($type),)*
            $(#[doc = "None of the cases that this version of the protocol defines."] $other,)?
        }

        $(impl Default for $name {
            fn default() -> Self {
                Self::$other
            }
        })?

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                match self {
                    $(Self::$case(value) => map.serialize_entry($json, value)?,)*
                    $(Self::$other => {})?
                }
                map.end()
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Cases;
                impl<'de> serde::de::Visitor<'de> for Cases {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                        f.write_str("an object")
                    }

                    fn visit_map<A: serde::de::MapAccess<'de>>(self, mut map: A) -> Result<$name, A::Error> {
                        let mut found = None;
                        while let Some($crate::protojson::Text(key)) = map.next_key()? {
                            let case = match &*key {
                                $($json $(| $proto)? => map.next_value::<Option<$type>>()?.map($name::$case),)*
                                _ => map.next_value::<serde::de::IgnoredAny>().map(|_| None)?,
                            };
                            if let Some(case) = case && found.replace(case).is_some() {
                                return Err($crate::protojson::exactly_one(&[$($json),*]));
                            }
                        }
                        found $(.or(Some($name::$other)))? .ok_or_else(|| $crate::protojson::exactly_one(&[$($json),*]))
                    }
                }
                deserializer.deserialize_map(Cases)
            }
        }
    )*};
}

/// Declares a protobuf enum. The first value is the default, and the rest are numbered in order.
macro_rules! enumeration {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $case:ident = $json:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            #[default]
            $($(#[$doc])* $case,)*
        }

        impl $name {
            /// The name on the wire.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$case => $json,)* }
            }

            /// The value with this protobuf number.
            pub fn from_number(number: i64) -> Option<Self> {
                [$(Self::$case),*].into_iter().find(|case| *case as i64 == number)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = $crate::protojson::scalar(deserializer)?;
                match &*text {
                    $($json => Ok(Self::$case),)*
                    other => other.parse().ok().and_then(Self::from_number).ok_or_else(|| {
                        serde::de::Error::unknown_variant(other, &[$($json),*])
                    }),
                }
            }
        }
    };
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn exactly_one<E: de::Error>(cases: &[&str]) -> E {
    E::custom(format_args!("exactly one of `{}` must be set", cases.join("`, `")))
}

/// A string, borrowed from the input unless it holds escapes.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Reads a string, or a number as its digits: ProtoJSON takes either for integers and enums.
pub(crate) fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cow<'de, str>, D::Error> {
    struct Scalar;
    impl<'de> Visitor<'de> for Scalar {
        type Value = Cow<'de, str>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a number or a string")
        }

        fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
            Ok(text.into())
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            Ok(text.to_owned().into())
        }

        fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
            Ok(number.to_string().into())
        }

        fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
            Ok(number.to_string().into())
        }

        fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
            Ok(number.to_string().into())
        }
    }
    deserializer.deserialize_any(Scalar)
}

/// Reads `null` as the default.
pub(crate) fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// Reads a list that most often has one item, for which a vector's first growth would make room for four.
pub(crate) fn short_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a sequence")
        }

        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    input.deserialize_any(Items(Vec::with_capacity(1)))
}

/// Reads `null` as a value, which it is for `google.protobuf.Value`.
pub(crate) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// Reads the default as absent: proto3 cannot tell an empty id or an unspecified enum from none.
pub(crate) fn non_default<'de, D, T>(input: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default + PartialEq,
{
    Ok(Option::deserialize(input)?.filter(|value| !is_default(value)))
}

/// Reads an `int32`, or an optional one, from `5`, `5.0`, `5e0` or `"5"`.
pub(crate) fn int32<'de, D: Deserializer<'de>, T: From<i32> + Default>(input: D) -> Result<T, D::Error> {
    #[derive(serde::Deserialize)]
    struct Digits<'a>(#[serde(borrow, deserialize_with = "scalar")] Cow<'a, str>);

    let Some(Digits(digits)) = Option::deserialize(input)? else { return Ok(T::default()) };
    match digits.parse::<f64>() {
        Ok(number) if f64::from(number as i32) == number => Ok((number as i32).into()),
        _ => Err(de::Error::invalid_value(Unexpected::Other(&digits), &"a 32-bit integer")),
    }
}
