fn main() -> std::process::ExitCode {
    // A worker that died alone would leave its callers hanging; an abort fails them all.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    writeward::main()
}
