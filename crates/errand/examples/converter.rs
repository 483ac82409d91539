//! A unit converter with three skills. It asks for the unit to convert to if the message leaves that out.
//!
//!     cargo run --example converter
//!     errand send -a 127.0.0.1:41241 "Convert 100 Fahrenheit to Celsius"    # 37.78 Celsius

use errand::{AgentSkill, Hosted, Outcome, Result, Server, Turn};

/// A value in this unit is `value * scale + offset` in its quantity's base unit.
struct Unit {
    name: &'static str,
    spellings: &'static [&'static str],
    quantity: &'static str,
    scale: f64,
    offset: f64,
}

const fn unit(name: &'static str, spellings: &'static [&'static str], quantity: &'static str, scale: f64) -> Unit {
    Unit { name, spellings, quantity, scale, offset: 0.0 }
}

const UNITS: &[Unit] = &[
    unit("Celsius", &["celsius", "c"], "temperature", 1.0),
    Unit { offset: -160.0 / 9.0, ..unit("Fahrenheit", &["fahrenheit", "f"], "temperature", 5.0 / 9.0) },
    Unit { offset: -273.15, ..unit("Kelvin", &["kelvin", "k"], "temperature", 1.0) },
    unit("meters", &["meter", "metre", "m"], "distance", 1.0),
    unit("kilometers", &["kilometer", "kilometre", "km"], "distance", 1000.0),
    unit("miles", &["mile", "mi"], "distance", 1609.344),
    unit("feet", &["foot", "feet", "ft"], "distance", 0.3048),
    unit("kilograms", &["kilogram", "kilo", "kg"], "weight", 1.0),
    unit("grams", &["gram", "g"], "weight", 0.001),
    unit("pounds", &["pound", "lb"], "weight", 0.453_592_37),
    unit("ounces", &["ounce", "oz"], "weight", 0.028_349_523_125),
];

fn find_unit(word: &str) -> Option<&'static Unit> {
    let word = word.trim_matches(|c: char| !c.is_alphabetic()).to_lowercase();
    let singular = word.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(&word);
    UNITS.iter().find(|unit| unit.spellings.contains(&&*word) || unit.spellings.contains(&singular))
}

async fn convert(turn: Turn) -> Result<Outcome> {
    // An answer to the question below is read together with the message that began the task.
    let request = turn.task().and_then(|task| task.history.first()).map(|first| first.text());
    let text = format!("{} {}", request.unwrap_or_default(), turn.text());
    let words: Vec<&str> = text.split_whitespace().collect();
    let number = |word: &str| word.trim_end_matches('°').parse::<f64>().ok().filter(|value| value.is_finite());
    let amount = words.iter().enumerate().find_map(|(at, word)| Some((at, number(word)?)));
    let task = turn.start().await?;
    let Some((at, value)) = amount else { return Ok(task.reject("Try: Convert 100 Fahrenheit to Celsius")) };
    // The unit after the number is the one to convert from, even in "how many feet are 3 miles".
    let mut units = words[at..].iter().chain(&words[..at]).filter_map(|word| find_unit(word));
    let (from, to) = match (units.next(), units.next()) {
        (Some(from), Some(to)) if from.quantity == to.quantity => (from, to),
        (Some(from), Some(to)) => {
            return Ok(task.reject(format!("Cannot convert {} to {}", from.quantity, to.quantity)));
        }
        (Some(from), None) => return Ok(task.ask(format!("Convert {value} {} to which unit?", from.name))),
        (None, _) => return Ok(task.reject("I know units of temperature, distance and weight")),
    };
    let converted = (value * from.scale + from.offset - to.offset) / to.scale;
    task.artifact("conversion").finish_with(format!("{converted:.2} {}", to.name)).await?;
    Ok(task.complete())
}

/// The agent with its card.
pub fn converter() -> Hosted {
    let skill = |id: &str, example: &str| AgentSkill {
        examples: vec![example.into()],
        ..AgentSkill::new(id, format!("Converts units of {id}"))
    };
    Hosted::new("converter", "Converts units of temperature, distance and weight", convert)
        .with_skill(skill("temperature", "Convert 100 Fahrenheit to Celsius"))
        .with_skill(skill("distance", "Convert 5 miles to kilometers"))
        .with_skill(skill("weight", "Convert 10 pounds to kilograms"))
        .with_input_modes(["text/plain"])
        .with_output_modes(["text/plain"])
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = Server::new(converter()).bind().await?;
    println!("Listening on {}", server.url());
    server.serve().await;
    Ok(())
}
