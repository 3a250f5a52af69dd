using System.ServiceModel;
using System.ServiceModel.Channels;

namespace Waypost.Wcf.Channels;

/// <summary>A channel that has no connection of its own, so that opening and closing it never wait.</summary>
internal abstract class QueueChannel(ChannelManagerBase manager) : ChannelBase(manager)
{
    // Mono's base class leaves these two unimplemented.
    protected override TimeSpan DefaultOpenTimeout => ((IDefaultCommunicationTimeouts)Manager).OpenTimeout;

    protected override TimeSpan DefaultCloseTimeout => ((IDefaultCommunicationTimeouts)Manager).CloseTimeout;

    protected override void OnOpen(TimeSpan timeout)
    {
    }

    protected override void OnClose(TimeSpan timeout)
    {
    }

    protected override void OnAbort()
    {
    }

    protected override IAsyncResult OnBeginOpen(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Completed(callback, state);

    protected override void OnEndOpen(IAsyncResult result) => AsyncResult.End(result);

    protected override IAsyncResult OnBeginClose(TimeSpan timeout, AsyncCallback callback, object state) => AsyncResult.Completed(callback, state);

    protected override void OnEndClose(IAsyncResult result) => AsyncResult.End(result);
}
