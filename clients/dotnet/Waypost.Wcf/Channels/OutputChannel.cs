using System.ServiceModel;
using System.ServiceModel.Channels;
using Waypost.Wcf.Formats;

namespace Waypost.Wcf.Channels;

internal sealed class OutputChannelFactory(Binding binding, Library.Endpoint settings, IMessageFormat format) : ChannelFactoryBase<IOutputChannel>(binding)
{
    public override T GetProperty<T>() => format.Version as T ?? base.GetProperty<T>();

    protected override IOutputChannel OnCreateChannel(EndpointAddress address, Uri via) =>
        new OutputChannel(this, address, via, settings.At(via.OriginalString), format);

    protected override void OnOpen(TimeSpan timeout)
    {
    }

    protected override IAsyncResult OnBeginOpen(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Completed(callback, state);

    protected override void OnEndOpen(IAsyncResult result) => AsyncResult.End(result);
}

/// <summary>Stores a proxy's calls at this machine's node. A failed send does not fault the channel.</summary>
internal sealed class OutputChannel(ChannelManagerBase factory, EndpointAddress to, Uri via, Library.Endpoint endpoint, IMessageFormat format)
    : QueueChannel(factory), IOutputChannel
{
    public EndpointAddress RemoteAddress => to;

    public Uri Via => via;

    public void Send(Message message) => Send(message, DefaultSendTimeout);

    public void Send(Message message, TimeSpan timeout) => SendAsync(message, timeout).GetAwaiter().GetResult();

    public IAsyncResult BeginSend(Message message, AsyncCallback callback, object state) => BeginSend(message, DefaultSendTimeout, callback, state);

    public IAsyncResult BeginSend(Message message, TimeSpan timeout, AsyncCallback callback, object state) =>
        AsyncResult.Begin(SendAsync(message, timeout), callback, state);

    public void EndSend(IAsyncResult result) => AsyncResult.End(result);

    private async Task SendAsync(Message message, TimeSpan timeout)
    {
        ThrowIfDisposedOrNotOpen();
        var queued = Library.OutgoingCall.Create(endpoint);
        format.Write(message, to, queued);
        using var cancel = new CancellationTokenSource();
        try
        {
            var sending = Library.OutgoingCall.SendAsync(queued, endpoint, null, cancel.Token);
            if (!await sending.EndsWithinAsync(timeout).ConfigureAwait(false))
            {
                cancel.Cancel();
                throw new TimeoutException($"the node did not confirm the call to {via} within the sendTimeout of {timeout}; it may still be stored");
            }

            await sending.ConfigureAwait(false);
        }
        catch (Messaging.MessageQueueException error)
        {
            throw NodeErrors.ForWcf(error, via);
        }
    }
}
