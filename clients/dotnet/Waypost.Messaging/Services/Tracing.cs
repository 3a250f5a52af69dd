#if NET
using System.Diagnostics;
#endif

namespace Waypost.ServiceModel;

/// <summary>Passes the W3C trace context from caller to handler. .NET Framework has none.</summary>
internal static class Tracing
{
#if NET
    private const string Parent = "traceparent";
    private const string State = "tracestate";

    public static Dictionary<string, string>? Headers() => Activity.Current switch
    {
        { IdFormat: ActivityIdFormat.W3C, Id: { } id, TraceStateString: { } state } => new() { [Parent] = id, [State] = state },
        { IdFormat: ActivityIdFormat.W3C, Id: { } id } => new() { [Parent] = id },
        _ => null,
    };

    public static IDisposable? Resume(string operation, Dictionary<string, string>? headers) =>
        headers?.GetValueOrDefault(Parent) is { } parent
            ? new Activity(operation) { TraceStateString = headers.GetValueOrDefault(State) }.SetParentId(parent).Start()
            : null;
#else
    public static Dictionary<string, string>? Headers() => null;

    public static IDisposable? Resume(string operation, Dictionary<string, string>? headers) => null;
#endif
}
