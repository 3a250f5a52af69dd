//! `waypost service`: the node as a Windows service.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow, ensure};
use tokio_util::sync::CancellationToken;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use waypost_client::location::system_data;
use waypost_node::give_folder_to;
use windows_service::service::{
    Service, ServiceAccess, ServiceAction, ServiceActionType, ServiceControl, ServiceControlAccept,
    ServiceErrorControl, ServiceExitCode, ServiceFailureActions, ServiceFailureResetPeriod,
    ServiceInfo, ServiceStartType, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{
    self, ServiceControlHandlerResult, ServiceStatusHandle,
};
use windows_service::service_manager::{ServiceManager, ServiceManagerAccess};
use windows_service::{define_windows_service, service_dispatcher};

use super::serve;
use crate::context::Context;
use crate::logging::LogBuffer;
use crate::outcome::{Outcome, notice};

const NAME: &str = "Waypost";
/// An account that Windows makes for this service alone, with no password and few rights.
const ACCOUNT: &str = r"NT SERVICE\Waypost";
/// Windows derives it from the name alone; `sc showsid Waypost` prints it.
const ACCOUNT_SID: &str = "S-1-5-80-1079967818-3435700972-1721824313-3997494010-865962269";
const LOG_FOLDER: &str = "service-log";
const PATIENCE: Duration = Duration::from_secs(120);
const RESTART_PAUSE: Duration = Duration::from_secs(2);
const LOGGED_DAYS: usize = 30;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the node now and with Windows; its settings are waypost.toml in its folder
    Install,
    /// Stop the service and remove it; the messages stay
    Uninstall,
    /// What Windows starts
    #[command(hide = true)]
    Run(Box<serve::Arguments>),
}

/// Windows calls [`service_main`] on a thread of its own, with nothing from this one.
static LAUNCH: Mutex<Option<(serve::Arguments, PathBuf)>> = Mutex::new(None);

pub(crate) fn run(arguments: Arguments, context: &Context) -> anyhow::Result<Outcome> {
    let data = std::path::absolute(context.named_data.clone().unwrap_or_else(system_data))?;
    match arguments.action {
        Action::Install => install(&data).context("cannot install the service")?,
        Action::Uninstall => uninstall().context("cannot remove the service")?,
        Action::Run(arguments) => {
            *LAUNCH.lock().map_err(|_| anyhow!("the service has failed"))? =
                Some((*arguments, data));
            service_dispatcher::start(NAME, enter_service).context("only Windows starts this")?;
        }
    }
    Ok(Outcome::Done)
}

fn manager(access: ServiceManagerAccess) -> anyhow::Result<ServiceManager> {
    ServiceManager::local_computer(None::<&str>, access).context("run this as an administrator")
}

fn install(data: &Path) -> anyhow::Result<()> {
    let info = ServiceInfo {
        name: NAME.into(),
        display_name: "Waypost message queues".into(),
        service_type: ServiceType::OWN_PROCESS,
        start_type: ServiceStartType::AutoStart,
        error_control: ServiceErrorControl::Normal,
        executable_path: std::env::current_exe()?,
        launch_arguments: vec!["--data".into(), data.into(), "service".into(), "run".into()],
        dependencies: Vec::new(),
        account_name: Some(ACCOUNT.into()),
        account_password: None,
    };
    let manager = manager(ServiceManagerAccess::CONNECT | ServiceManagerAccess::CREATE_SERVICE)?;
    ensure!(
        manager.open_service(NAME, ServiceAccess::QUERY_STATUS).is_err(),
        "it is installed already; `waypost service uninstall` removes it"
    );
    let service = manager.create_service(&info, ServiceAccess::ALL_ACCESS)?;
    let started = start(&service, data);
    if started.is_err() {
        // So that the command can be repeated.
        let _ = service.delete();
    }
    started
}

fn start(service: &Service, data: &Path) -> anyhow::Result<()> {
    give_folder_to(data, ACCOUNT_SID)?;
    service.set_description("Keeps messages on disk, and forwards them to other machines.")?;
    let restart = ServiceAction { action_type: ServiceActionType::Restart, delay: RESTART_PAUSE };
    service.update_failure_actions(ServiceFailureActions {
        reset_period: ServiceFailureResetPeriod::Never,
        reboot_msg: None,
        command: None,
        actions: Some(vec![restart]),
    })?;
    let folder = r"C:\Program Files\Waypost";
    service.start::<&str>(&[]).with_context(|| {
        format!("it did not start; the program must lie where it can read it, such as {folder}")
    })?;
    let is_running = wait_while(service, ServiceState::StartPending)? == ServiceState::Running;
    let log = data.join(LOG_FOLDER);
    ensure!(is_running, "the node did not start; its log in {} says why", log.display());
    notice(format!("the service {NAME} runs, with its data in {}", data.display()));
    Ok(())
}

fn uninstall() -> anyhow::Result<()> {
    let manager = manager(ServiceManagerAccess::ALL_ACCESS)?;
    let service =
        manager.open_service(NAME, ServiceAccess::ALL_ACCESS).context("it is not installed")?;
    if wait_while(&service, ServiceState::StartPending)? == ServiceState::Running {
        service.stop()?;
        wait_while(&service, ServiceState::Running)?;
        wait_while(&service, ServiceState::StopPending)?;
    }
    service.delete()?;
    notice(format!("removed the service {NAME}; its folder and messages stay"));
    Ok(())
}

fn wait_while(service: &Service, state: ServiceState) -> anyhow::Result<ServiceState> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match service.query_status()?.current_state {
            other if other != state => return Ok(other),
            _ => ensure!(Instant::now() < deadline, "it is still {state:?} after {PATIENCE:?}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

define_windows_service!(enter_service, service_main);

fn service_main(_: Vec<OsString>) {
    let Some((arguments, data)) = LAUNCH.lock().ok().and_then(|mut launch| launch.take()) else {
        return;
    };
    // Windows restarts a service that ends without saying that it has stopped.
    let Ok(log) = open_log(&arguments, &data) else { std::process::exit(1) };
    let stopped = serve_until_stopped(arguments, data);
    if let Err(error) = &stopped {
        tracing::error!("{error:#}");
    }
    // Windows may end the process as soon as it hears that the service has stopped.
    log.drain();
    if !stopped.is_ok_and(|windows| report(windows, ServiceState::Stopped).is_ok()) {
        std::process::exit(1);
    }
}

fn open_log(arguments: &serve::Arguments, data: &Path) -> anyhow::Result<Arc<LogBuffer>> {
    let log = RollingFileAppender::builder().rotation(Rotation::DAILY).max_log_files(LOGGED_DAYS);
    let log = log.filename_prefix("waypost").filename_suffix("log").build(data.join(LOG_FOLDER))?;
    serve::start_logging(arguments, log, false)
}

/// Returns the handle through which to report that the service has stopped.
fn serve_until_stopped(
    arguments: serve::Arguments,
    data: PathBuf,
) -> anyhow::Result<ServiceStatusHandle> {
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    let registered = Arc::new(OnceLock::new());
    let handle = registered.clone();
    let windows = service_control_handler::register(NAME, move |control| {
        match control {
            ServiceControl::Stop | ServiceControl::Shutdown => {
                // Reported before the handler returns. A caller such as `Restart-Service` that still
                // sees the service running takes the stop for failed, and does not start it again.
                if let Some(windows) = handle.get()
                    && let Err(cause) = report(*windows, ServiceState::StopPending)
                {
                    tracing::warn!(%cause, "could not tell Windows that the service is stopping");
                }
                stopper.cancel();
            }
            ServiceControl::Interrogate => {}
            _ => return ServiceControlHandlerResult::NotImplemented,
        }
        ServiceControlHandlerResult::NoError
    })?;
    registered.get_or_init(|| windows);
    report(windows, ServiceState::StartPending)?;
    let ready = |line: &str| {
        tracing::info!("{line}");
        report(windows, ServiceState::Running)
    };
    let runtime = crate::runtime()?;
    let served = runtime.block_on(serve::serve(arguments, data, stop, ready));
    // A write to a disk that hangs must not keep the service from stopping.
    runtime.shutdown_background();
    served.map(|_| windows)
}

fn report(windows: ServiceStatusHandle, state: ServiceState) -> io::Result<()> {
    let is_pending = matches!(state, ServiceState::StartPending | ServiceState::StopPending);
    let status = ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted: match state {
            ServiceState::Running => ServiceControlAccept::STOP | ServiceControlAccept::SHUTDOWN,
            _ => ServiceControlAccept::empty(),
        },
        exit_code: ServiceExitCode::NO_ERROR,
        checkpoint: is_pending.into(),
        wait_hint: if is_pending { PATIENCE } else { Duration::ZERO },
        process_id: None,
    };
    windows.set_service_status(status).map_err(io::Error::other)
}
