# shellcheck shell=sh
# Puts a .NET 10 SDK on the PATH: the machine's own, else conda-forge's, installed into $tools.
# No build server outlives a command, and nothing is reported or fetched.
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_GENERATE_ASPNET_CERTIFICATE=false
export DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1 DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK=1
export MSBUILDDISABLENODEREUSE=1 DOTNET_CLI_USE_MSBUILD_SERVER=0 NUGET_CERT_REVOCATION_MODE=offline

if ! dotnet --list-sdks 2>/dev/null | grep -q '^10\.'; then
    [ -d "${tools:?}/sdk" ] || micromamba create -q -y -p "$tools/sdk" -c conda-forge 'dotnet-sdk=10'
    export DOTNET_ROOT="$tools/sdk/lib/dotnet"
    export PATH="$DOTNET_ROOT:$PATH"
fi
