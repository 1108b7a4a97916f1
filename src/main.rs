/// A call makes many small allocations, most of them in Datalog.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    grantgate::cli::main()
}
