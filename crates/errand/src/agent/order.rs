//! Wrong orders of events, none of which may compile.

/// Two statements, which must compile in this order and must not in the other.
macro_rules! only_in_order {
    ($($name:ident: $setting:literal, $first:literal, $second:literal;)*) => {$(
        #[doc = only_in_order!("", $setting, $first, $second)]
        #[doc = only_in_order!("compile_fail", $setting, $second, $first)]
        mod $name {}
    )*};
    ($mode:literal, $($statement:literal),*) => {
        concat!(
            "```", $mode, "\nasync fn agent(turn: errand::Turn) -> errand::Result<()> {\n",
            $($statement, ";\n",)*
            "Ok(()) }\n```",
        )
    };
}

only_in_order! {
    nothing_is_written_before_the_start: "", "let turn = turn.start().await?", "turn.progress(\"Reading\").await?";
    no_turn_is_used_after_its_start: "", "turn.text()", "turn.start().await?";
    no_turn_is_used_after_its_reply: "", "turn.text()", "turn.reply(\"Hello\")";
    nothing_follows_a_question: "let task = turn.start().await?", "task.progress(\"Reading\").await?", "task.ask(\"Which?\")";
    no_chunk_follows_the_end:
        "let task = turn.start().await?; let mut out = task.artifact(\"report\")",
        "out.write(\"Late\").await?",
        "task.complete()";
    no_chunk_follows_the_last:
        "let task = turn.start().await?; let mut out = task.artifact(\"report\")",
        "out.write(\"Late\").await?",
        "out.finish().await?";
}
