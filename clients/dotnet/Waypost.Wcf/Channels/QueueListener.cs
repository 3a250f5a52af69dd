using System.Collections.Concurrent;
using System.ServiceModel;
using System.ServiceModel.Channels;
using Waypost.Messaging.Wire;
using Waypost.Wcf.Dispatch;
using Waypost.Wcf.Formats;
using NodeConnection = Waypost.Messaging.NodeConnection;

namespace Waypost.Wcf.Channels;

/// <summary>
/// Serves one queue to a <see cref="ServiceHost"/>. The library's listener takes the calls, keeps their leases
/// and order, and settles them. Each channel that WCF accepts is one of that listener's workers.
/// </summary>
#pragma warning disable CA1001 // WCF closes a listener and never disposes it. These fields hold no handles or timers.
internal sealed class QueueListener(Binding binding, Uri uri, Library.Endpoint endpoint, IMessageFormat format)
#pragma warning restore CA1001
    : ChannelListenerBase<IInputChannel>(binding), ICommunicationObject
{
    private readonly DispatcherFinder _finder = new();
    private readonly CancellationTokenSource _stop = new();

    /// <summary>Counts the channels that may still be accepted.</summary>
    private readonly SemaphoreSlim _vacancies = new(0);
    private readonly TaskCompletionSource<bool> _accepting = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly ConcurrentBag<Task> _workers = [];
    private (Library.Listener Listener, HostedService Service)? _opened;

    event EventHandler ICommunicationObject.Faulted
    {
        add
        {
            _finder.NoteSubscriber(value);
            Faulted += value;
        }

        remove => Faulted -= value;
    }

    public override Uri Uri => uri;

    public override T GetProperty<T>() => format.Version as T ?? base.GetProperty<T>();

    protected override void OnOpen(TimeSpan timeout) => OpenAsync(timeout).GetAwaiter().GetResult();

    protected override IAsyncResult OnBeginOpen(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Begin(OpenAsync(timeout), callback, state);

    protected override void OnEndOpen(IAsyncResult result) => AsyncResult.End(result);

    protected override void OnClose(TimeSpan timeout) => CloseAsync(timeout).GetAwaiter().GetResult();

    protected override IAsyncResult OnBeginClose(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Begin(CloseAsync(timeout), callback, state);

    protected override void OnEndClose(IAsyncResult result) => AsyncResult.End(result);

    protected override void OnAbort() => _stop.Cancel();

    protected override IInputChannel OnAcceptChannel(TimeSpan timeout) => AcceptAsync().GetAwaiter().GetResult()!;

    protected override IAsyncResult OnBeginAcceptChannel(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Begin(AcceptAsync(), callback, state);

    protected override IInputChannel OnEndAcceptChannel(IAsyncResult result) => AsyncResult.End<IInputChannel?>(result)!;

    protected override bool OnWaitForChannel(TimeSpan timeout) => throw InputChannel.NotUsedByHosts();

    protected override IAsyncResult OnBeginWaitForChannel(TimeSpan timeout, AsyncCallback callback, object state) => throw InputChannel.NotUsedByHosts();

    protected override bool OnEndWaitForChannel(IAsyncResult result) => throw InputChannel.NotUsedByHosts();

    private async Task OpenAsync(TimeSpan timeout)
    {
        var dispatcher = _finder.Find(this);
        var service = new HostedService(dispatcher, format);
        var connecting = ConnectAsync(service);
        if (!await connecting.EndsWithinAsync(timeout).ConfigureAwait(false))
        {
            throw new TimeoutException($"the node did not open {uri} within {timeout}");
        }

        _opened = (await connecting.ConfigureAwait(false), service);
        _vacancies.Release(Math.Min(endpoint.Concurrency, service.MostConcurrentCalls));

        // Mono starts its accepting thread late. A host that is closed before then would hang for its closeTimeout.
        if (WcfRuntime.IsMono)
        {
            dispatcher.Host.Opened += (_, _) => _accepting.Task.EndsWithinAsync(timeout).Wait();
        }
    }

    private async Task<Library.Listener> ConnectAsync(HostedService service)
    {
        try
        {
            var node = NodeConnection.Default;
            var place = await Place.ReadAsync(node, endpoint.Address, _stop.Token).ConfigureAwait(false);
            var admission = await Library.Admission.OfAsync(node, place, service.TakesAnyAddress, _stop.Token).ConfigureAwait(false);
            await Library.EndpointQueue.PrepareAsync(node, place, endpoint, Library.StandardError.Write, _stop.Token).ConfigureAwait(false);
            return new(node, Library.StandardError.Write, endpoint, place, admission);
        }
        catch (Messaging.MessageQueueException error)
        {
            throw NodeErrors.ForWcf(error, uri);
        }
    }

    /// <summary>Running operations finish and are settled. Calls that have not begun go back to the queue.</summary>
    private async Task CloseAsync(TimeSpan timeout)
    {
        _stop.Cancel();
        if (!await Task.WhenAll(_workers).EndsWithinAsync(timeout).ConfigureAwait(false))
        {
            throw new TimeoutException($"calls on {uri} were still running after the closeTimeout of {timeout}");
        }
    }

    /// <summary>Null tells WCF that the listener has closed.</summary>
    private async Task<IInputChannel?> AcceptAsync()
    {
        _accepting.TrySetResult(true);
        try
        {
            await _vacancies.WaitAsync(_stop.Token).ConfigureAwait(false);
        }
        catch (OperationCanceledException)
        {
            return null;
        }

        var (listener, service) = _opened!.Value;
        var channel = new InputChannel(this, service);
        var stop = CancellationTokenSource.CreateLinkedTokenSource(_stop.Token);
        channel.Opened += (_, _) => _workers.Add(Task.Run(() => WorkAsync(listener, channel, stop.Token)));
        channel.Closed += (_, _) => stop.Cancel();
        return channel;
    }

    private async Task WorkAsync(Library.Listener listener, InputChannel channel, CancellationToken stop)
    {
        try
        {
            await listener.WorkAsync(channel.HandleAsync, stop).ConfigureAwait(false);
        }
        catch (Exception error)
        {
            FaultOnce(error);
        }

        channel.EndInput();
        _vacancies.Release();
    }

    /// <summary>The queue cannot be read any more, such as after it was deleted. WCF passes the fault on to the host.</summary>
    private void FaultOnce(Exception error)
    {
        lock (_stop)
        {
            if (_stop.IsCancellationRequested)
            {
                return;
            }

            _stop.Cancel();
        }

        Library.StandardError.Write($"the endpoint {uri} has stopped: {error.Message}");
        Fault();
    }
}
