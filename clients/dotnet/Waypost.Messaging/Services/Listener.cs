using System.Diagnostics;
using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>
/// Runs one call. An exception fails it, a <see cref="PoisonException"/> sets it aside, and an
/// <see cref="UnavailableException"/> returns it uncharged and pauses the endpoint.
/// </summary>
internal delegate Task CallHandler(OperationContext context, CancellationToken stop);

/// <summary>
/// The workers of one endpoint. Each takes a batch and handles it in turn; the node keeps order by
/// giving a group's messages to one batch at a time.
/// </summary>
internal sealed class Listener(NodeConnection node, Action<string> log, Endpoint endpoint, Place place, Admission admission) : IDisposable
{
    private const int LargestBatch = 512;
    private const string Unreadable = "unreadable";

    /// <summary>A node gives a larger body only as a stream, which no host reads.</summary>
    private const long LargestWholeBody = 255 << 20;

    /// <summary>A batch grows while it takes less, so slow handlers get one call at a time.</summary>
    private static readonly TimeSpan BatchTime = TimeSpan.FromMilliseconds(20);
    private static readonly TimeSpan RetryPause = TimeSpan.FromMilliseconds(500);

    /// <summary>An outage ends if no call comes for a trial in this time, since it then holds nothing up.</summary>
    private static readonly TimeSpan TrialWait = TimeSpan.FromSeconds(5);

    private readonly SemaphoreSlim _taking = new(1);

    /// <summary>While it is open, no handler starts except for one trial after each back-off. Only a trial closes it.</summary>
    private readonly Breaker _breaker = new(node, log, endpoint.Address);
    private int _workers;
    private volatile int _batch = 1;
    private string? _trouble;

    /// <summary>One worker. It runs until it is stopped, or the queue cannot be read any more.</summary>
    public async Task WorkAsync(CallHandler handler, CancellationToken stop)
    {
        Interlocked.Increment(ref _workers);
        try
        {
            while (!stop.IsCancellationRequested)
            {
                await HandleBatchAsync(handler, await TakeAsync(handler, stop).ConfigureAwait(false), isTrial: false, stop).ConfigureAwait(false);
            }
        }
        catch (OperationCanceledException) when (stop.IsCancellationRequested)
        {
        }
        finally
        {
            if (Interlocked.Decrement(ref _workers) == 0)
            {
                await _breaker.CloseAsync().ConfigureAwait(false);
            }
        }
    }

    public void Dispose() => _taking.Dispose();

    private async Task<List<Delivery>> TakeAsync(CallHandler handler, CancellationToken stop)
    {
        await _taking.WaitAsync(stop).ConfigureAwait(false);
        try
        {
            if (_breaker.IsOpen)
            {
                await TryAgainAsync(handler, stop).ConfigureAwait(false);
                return [];
            }

            // The wait has an end, so that a pause which begins meanwhile gets its trial.
            var taken = await TakeWithBodiesIfPossibleAsync(_batch, Reading.LongestWait, stop).ConfigureAwait(false);
            if (taken.Count == 0 || !taken[0].Alone)
            {
                return taken;
            }

            // A host may have died of this call. If that happens again, no other is to blame.
            await HandleBatchAsync(handler, taken, isTrial: false, stop).ConfigureAwait(false);
        }
        catch (MessageQueueException error) when (error.MayPass || error.NodeCode is "unreachable" or "queue_faulted" or "disk_full")
        {
            if (_trouble != error.Message)
            {
                log($"waiting to receive from {endpoint.Address}: {_trouble = error.Message}");
            }

            await Task.Delay(RetryPause, stop).ConfigureAwait(false);
        }
        finally
        {
            _taking.Release();
        }

        return [];
    }

    /// <summary>Waits out the back-off, and tries with one call whether the outage is over.</summary>
    private async Task TryAgainAsync(CallHandler handler, CancellationToken stop)
    {
        await _breaker.BackOffAsync(stop).ConfigureAwait(false);
        var taken = await TakeWithBodiesIfPossibleAsync(1, TrialWait, stop).ConfigureAwait(false);
        if (await HandleBatchAsync(handler, taken, isTrial: true, stop).ConfigureAwait(false))
        {
            await _breaker.CloseAsync().ConfigureAwait(false);
        }
    }

    /// <summary>A message over <see cref="LargestWholeBody"/> would block the queue, so it is taken without its body, to be set aside.</summary>
    private async Task<List<Delivery>> TakeWithBodiesIfPossibleAsync(int max, TimeSpan wait, CancellationToken stop)
    {
        var filter = endpoint.Ordered ? "&ordered=true" : "";
        try
        {
            var taken = await node.TakeAsync(endpoint.Address, filter, max, wait, stop).ConfigureAwait(false);
            _trouble = null;
            return taken;
        }
        catch (MessageQueueException error) when (error.NodeCode == "too_large" && place.IsHere)
        {
            return await node.TakeAsync(endpoint.Address, $"{filter}&streaming=true", 1, TimeSpan.Zero, stop).ConfigureAwait(false);
        }
    }

    /// <summary>Returns false if a call has gone back uncharged.</summary>
    private async Task<bool> HandleBatchAsync(CallHandler handler, List<Delivery> taken, bool isTrial, CancellationToken stop)
    {
        if (taken.Count == 0)
        {
            return true;
        }

        var (clock, settles, goesOn) = (Stopwatch.StartNew(), new List<Settle>(), true);
        node.Leases.Keep(taken);
        try
        {
            foreach (var delivery in taken)
            {
                // No call overtakes one that has failed.
                goesOn = goesOn && !stop.IsCancellationRequested && (isTrial || !_breaker.IsOpen);
                var settle = goesOn ? await HandleAsync(handler, delivery, stop).ConfigureAwait(false) : new(delivery.Lease!, Settle.Release);
                goesOn &= settle?.Verdict is not (Settle.Fail or Settle.Release);
                if (settle is not null)
                {
                    settles.Add(settle);
                }
            }

            _batch = goesOn && clock.Elapsed < BatchTime ? Math.Min(2 * taken.Count, LargestBatch) : 1;
            if (settles.Count > 0)
            {
                await node.Commits.SettleAsync(settles).ConfigureAwait(false);
            }
        }
        catch (MessageQueueException error)
        {
            log($"calls on {endpoint.Address} may be handled again: {error.Message}");
        }
        finally
        {
            node.Leases.Drop(taken);
        }

        return !settles.Exists(settle => settle.Verdict == Settle.Release);
    }

    /// <summary>Returns the verdict, or null if it is committed already with what the handler sent.</summary>
    private async Task<Settle?> HandleAsync(CallHandler handler, Delivery delivery, CancellationToken stop)
    {
        // Another host has set the oversized message aside, and this one came without its body in its place.
        if (delivery is { Body: null, Size: > 0 and <= LargestWholeBody })
        {
            return new(delivery.Lease!, Settle.Release);
        }

        var context = OperationContext.Current = new(new Message(delivery, node, endpoint.Address, null), node);
        try
        {
            Admit(delivery);
            await handler(context, stop).ConfigureAwait(false);
            if (context.End() is not { } transaction)
            {
                return new(delivery.Lease!);
            }

            await transaction.CommitWithAsync(node, new(delivery.Lease!)).ConfigureAwait(false);
            return null;
        }
        catch (Exception error)
        {
            context.End()?.Dispose();
            return error is OperationCanceledException && stop.IsCancellationRequested ? new(delivery.Lease!, Settle.Release) : VerdictOn(delivery, error);
        }
    }

    private void Admit(Delivery delivery)
    {
        admission.Check(delivery);
        if (delivery.Size > LargestWholeBody)
        {
            throw new PoisonException($"the message has {delivery.Size} bytes, and a .NET host takes at most {LargestWholeBody}");
        }

        if (delivery.Size > endpoint.EffectiveMaxReceivedMessageSize)
        {
            throw new PoisonException(
                $"the message has {delivery.Size} bytes, and the endpoint takes {endpoint.EffectiveMaxReceivedMessageSize}; raise its maxReceivedMessageSize, then resend");
        }
    }

    private Settle VerdictOn(Delivery delivery, Exception error)
    {
        if (UnavailableException.In(error) is { } outage)
        {
            _breaker.Open(outage.Message);
            return new(delivery.Lease!, Settle.Release);
        }

        var text = error is PoisonException ? error.Message : $"{error.GetType().Name}: {error.Message}";

        // A system queue has no subqueues, and the reader of a subqueue would get again what is moved into it.
        if (error is not PoisonException || place.IsSystem || place.Subqueue == Unreadable)
        {
            log($"attempt {delivery.Attempts} at call {delivery.Id} on {endpoint.Address} failed: {error}");
            return new(delivery.Lease!, Settle.Fail, text);
        }

        log($"call {delivery.Id} on {endpoint.Address} is set aside: {text}");
        return place.Subqueue is null ? new(delivery.Lease!, "poison", text) : new(delivery.Lease!, "move") { Subqueue = Unreadable };
    }
}
