namespace Waypost.Wcf.Channels;

internal static class Timeouts
{
    /// <summary>Whether the work ended in time. Takes any of WCF's timeouts, which go up to <see cref="TimeSpan.MaxValue"/>.</summary>
    public static async Task<bool> EndsWithinAsync(this Task work, TimeSpan timeout)
    {
        if (work.IsCompleted)
        {
            return true;
        }

        using var timer = new CancellationTokenSource();
        var milliseconds = timeout.TotalMilliseconds >= int.MaxValue ? Timeout.Infinite : Math.Max(0, (int)timeout.TotalMilliseconds);
        var first = await Task.WhenAny(work, Task.Delay(milliseconds, timer.Token)).ConfigureAwait(false);
        timer.Cancel();
        return first == work;
    }
}
