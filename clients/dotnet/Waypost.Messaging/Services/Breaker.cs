using System.Diagnostics;
using Waypost.Messaging;

namespace Waypost.ServiceModel;

/// <summary>
/// An endpoint's circuit breaker, which is open while something that its handlers need is down. It times
/// the tries, and keeps the node's status showing the reason.
/// </summary>
internal sealed class Breaker(NodeConnection node, Action<string> log, string queue)
{
    /// <summary>The node keeps 1 KiB of a reason, which no more characters than this can fill.</summary>
    private const int LongestReason = 1024;

    private static readonly TimeSpan FirstPause = TimeSpan.FromMilliseconds(250);
    private static readonly TimeSpan LongestPause = TimeSpan.FromSeconds(10);

    /// <summary>After a program dies, its report goes within this time.</summary>
    private static readonly TimeSpan ReportLease = TimeSpan.FromSeconds(10);
    private static readonly TimeSpan ReportInterval = TimeSpan.FromSeconds(2);

    private readonly object _lock = new();
    private readonly string _resource = FormattableString.Invariant($"/v1/outages/{(uint)Guid.NewGuid().GetHashCode()}");
    private volatile string? _reason;
    private TimeSpan _pause = FirstPause;

    /// <summary>Each report waits for the one before, so that the node hears the last word last.</summary>
    private Task _reporting = Task.CompletedTask;
    private TaskCompletionSource<bool>? _superseded;

    public bool IsOpen => _reason is not null;

    public void Open(string reason)
    {
        if (Change(reason.Length > LongestReason ? reason.Remove(LongestReason) : reason))
        {
            log($"paused reading {queue}, because something is down: {reason}");
        }
    }

    /// <summary>Ends once the node has been told, or could not be.</summary>
    public Task CloseAsync()
    {
        lock (_lock)
        {
            _pause = FirstPause;
            Change(null);
            return _reporting;
        }
    }

    public Task BackOffAsync(CancellationToken stop)
    {
        lock (_lock)
        {
            var pause = _pause;
            _pause = pause + pause < LongestPause ? pause + pause : LongestPause;
            return Task.Delay(pause, stop);
        }
    }

    /// <summary>Returns whether the reason is another than before.</summary>
    private bool Change(string? reason)
    {
        lock (_lock)
        {
            if (reason == _reason)
            {
                return false;
            }

            _superseded?.SetResult(true);
            (_reason, _superseded) = (reason, new(TaskCreationOptions.RunContinuationsAsynchronously));
            var (earlier, superseded) = (_reporting, _superseded.Task);
            _reporting = Task.Run(() => ReportAsync(earlier, reason, superseded));
            return true;
        }
    }

    /// <summary>Repeats a report until it is superseded, which renews it and tells a node that has restarted.</summary>
    private async Task ReportAsync(Task earlier, string? reason, Task superseded)
    {
        await earlier.ConfigureAwait(false);
        if (reason is null)
        {
            await TellAsync(HttpMethod.Delete, null).ConfigureAwait(false);
            return;
        }

        var report = new { Program = AppDomain.CurrentDomain.FriendlyName, Queue = queue, Reason = reason, Lease = ReportLease };
        while (!superseded.IsCompleted)
        {
            await TellAsync(HttpMethod.Put, report).ConfigureAwait(false);
            await Task.WhenAny(superseded, Task.Delay(ReportInterval)).ConfigureAwait(false);
        }
    }

    private async Task TellAsync(HttpMethod method, object? report)
    {
        using var patience = new CancellationTokenSource(ReportInterval);
        try
        {
            await node.TryAsync<object>(method, _resource, report, patience.Token).ConfigureAwait(false);
        }
        catch (Exception error) when (error is MessageQueueException or OperationCanceledException)
        {
            // The pause works without the node's status, and a report that stays behind runs out.
            Trace.TraceWarning($"Waypost could not report the pause of {queue}: {error.Message}");
        }
    }
}
